"""Whether a recogniser knows a face after restoring, and whether faces drift towards others'."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow, sample_per_eye
from pipeline.data.shards import Shards
from pipeline.face.datasets.landmarks import landmarks_of
from pipeline.face.evaluation.recognizers import CALIBRATION_FACES, Recognizer, Templates
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.matcher_command import Scores
from pipeline.metrics.verification import VerificationProtocol

_MAX_TRAINING_PEOPLE, _PHOTOGRAPHS_PER_PERSON = 300, 2
_DRIFT_PROBES = 100  # Drift is a mean of distances, which needs fewer probes than a rate does.


@dataclass(frozen=True)
class Gallery:
    """The sharp faces that probes are searched among: the first `probes` are their originals."""

    rows: Sequence[ManifestRow]
    probes: int
    templates: Templates
    training: Templates  # One face each of some of the training people.

    @property
    def has_other_photographs(self) -> bool:
        """Whether most probes' people are in a second photograph. If not, the original serves."""
        counts = Counter(row.person for row in self.rows)
        return 2 * sum(counts[row.person] > 1 for row in self.rows[: self.probes]) > self.probes


def enrol(recognizer: Recognizer, faces: Shards, probes: int, training: Shards) -> Gallery:
    """Enrols the probes' originals, and up to two more photographs of each of their people."""
    people, others = {row.person for row in faces.rows[:probes]}, faces.rows[probes:]
    different = sample_per_eye(training.rows, 1, _MAX_TRAINING_PEOPLE)
    if min(len(people), len(different)) < 2:
        raise UserError(
            "Identity can't be measured on one person: raise face_evaluate.faces or add people, or "
            "clear face_evaluate.recognizer and face_evaluate.matcher."
        )
    more = [probes + index for index in sample_per_eye(others, _PHOTOGRAPHS_PER_PERSON)]
    indices = [*range(probes), *(index for index in more if faces.rows[index].person in people)]
    recognizer.calibrate(
        [(training.image(i), landmarks_of(training.rows[i])) for i in different[:CALIBRATION_FACES]]
    )

    def templates(shards: Shards, chosen: Sequence[int]) -> Templates:
        return [recognizer.template(shards.image(i), landmarks_of(shards.rows[i])) for i in chosen]

    rows = [faces.rows[index] for index in indices]
    return Gallery(rows, probes, templates(faces, indices), templates(training, different))


def measure_identity(
    recognizer: Recognizer, gallery: Gallery, probes: Mapping[str, Templates], people: Bootstrap
) -> dict[str, dict[str, Estimate]]:
    """The measures of each named set of probes, under their keys in metrics.json."""
    rows = gallery.rows[: gallery.probes]
    same_person = ~VerificationProtocol(rows, gallery.rows).impostor
    own_original = np.eye(len(rows), len(gallery.rows), dtype=np.bool_)
    genuine = same_person & ~own_original if gallery.has_other_photographs else own_original
    owners, has_mate = np.array([row.person for row in rows]), np.asarray(genuine.any(axis=1))

    def means(values: Mapping[str, NDArray[Any]], among: NDArray[np.bool_]) -> dict[str, Estimate]:
        """A distance that failed is left out, and a measure of no probe has no key."""
        counted = {
            name: np.flatnonzero(among[: len(x)] & np.isfinite(x)) for name, x in values.items()
        }
        return {
            name: people.mean(values[name][indices].tolist(), owners[indices].tolist())
            for name, indices in counted.items()
            if len(indices)
        }

    requests = []
    for templates in probes.values():
        few = templates[:_DRIFT_PROBES]
        requests += [(templates, gallery.templates), (few, few), (few, gallery.training)]
    results, tables = {}, iter(recognizer.distances(requests))
    for name in probes:
        to_gallery, mutual, to_training = next(tables), next(tables), next(tables)
        own, other = _nearest(to_gallery, genuine), _nearest(to_gallery, ~same_person)
        failed = np.isinf(own) | np.isinf(other)
        recognition = {"rank_1": ~failed & (own < other), "distance": own, "failed": failed}
        drift = {
            "mutual_distance": _nearest(mutual, ~same_person[: len(mutual), : len(mutual)]),
            "training_distance": _nearest(to_training, np.True_),
        }
        results[name] = means(recognition, has_mate) | means(drift, np.ones_like(has_mate))
    return results


def _nearest(distances: Scores, among: NDArray[np.bool_] | np.bool_) -> Scores:
    """Each probe's least distance, which is infinite if every comparison failed."""
    return np.asarray(distances.min(axis=1, initial=np.inf, where=among & ~np.isnan(distances)))
