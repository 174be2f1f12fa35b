"""The gate's experiment: each model, as `restore` runs it, on the same validation probes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from biorestore.images.decoding import decode_original
from biorestore.images.pixels import ImageData, Pixels
from biorestore.iris.geometry import Floats
from biorestore.iris.restoration import CropNetwork
from pipeline.core import paths
from pipeline.core.progress import track
from pipeline.data.manifest import Manifest, ManifestRow, sample_per_eye
from pipeline.data.shards import Shards
from pipeline.iris.calibration.threshold import IMAGES_PER_EYE, MAX_EYES
from pipeline.iris.degradation import DegradationModel, probe_degradation
from pipeline.iris.evaluation.audit import AuditCheck, Watchlist, audit, build_watchlists
from pipeline.iris.evaluation.matchers import EXTERNAL, IRIS_CODE, Matchers, Template, open_matchers
from pipeline.iris.evaluation.trials import compare_conditions
from pipeline.iris.inference import load_iris_restorer
from pipeline.iris.params import ExternalMatcherParams
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.verification import VerificationProtocol, accepts
from pipeline.site.gate.rules import (
    BASE,
    CHALLENGER,
    NO_RESTORATION,
    SITE,
    Evidence,
    Mask,
    MatcherScores,
    ProbeScores,
)
from pipeline.training.model_file import ModelFile

_GROUPS = {paths.IRIS_CROPS: BASE, paths.CAPTURE_CROPS: SITE}
_RESAMPLES = 1000
_TYPICAL_IMPOSTOR = 0.45  # The nearest other eye is taken to lie no further than a typical one.


@dataclass(frozen=True)
class _Probe:
    group: str
    row: ManifestRow
    frame: Pixels
    clean: Pixels | None  # What goes into the gallery.


def gather_evidence(
    models: Mapping[str, ModelFile], recipe: DegradationModel, own: ExternalMatcherParams
) -> Evidence:
    """The user's matcher comes first, if there is one: it is what the site will use."""
    probes = list(_probes(recipe))
    enrolled = [probe for probe in probes if probe.clean is not None]
    rows, people = [probe.row for probe in enrolled], [probe.row.person for probe in probes]
    clean = [probe.clean for probe in enrolled if probe.clean is not None]
    protocol = VerificationProtocol([probe.row for probe in probes], rows)
    genuine, impostor = protocol.genuine, protocol.impostor
    usable = genuine.any(axis=1) & impostor.any(axis=1)
    groups = {
        group: usable & np.array([probe.group == group for probe in probes], bool)
        for group in (SITE, BASE)
    }
    # A poor capture may be a training person's, filed under the wrong name.
    certain = np.array([probe.clean is not None for probe in probes], bool)
    with open_matchers(own) as matchers:
        gallery = matchers.read(clean)
        matchers.calibrate(gallery, rows, [probe.group for probe in enrolled])
        watchlists = build_watchlists(matchers, _real("train"), gallery)
        arms = {NO_RESTORATION: matchers.read([probe.frame for probe in probes])}
        arms |= {arm: list(_restored(matchers, model, probes)) for arm, model in models.items()}
        by_matcher = []
        for name in (EXTERNAL, IRIS_CODE) if EXTERNAL in matchers.names else (IRIS_CODE,):
            scores, searches = {}, watchlists[name].search(arms, protocol, gallery)
            for arm, templates in arms.items():
                table = matchers.distances(name, templates, gallery)
                accepted = accepts(table, matchers.thresholds[name])
                scores[arm] = ProbeScores(
                    margin=_margins(table, genuine, impostor),
                    true_accepts=_mean(accepted, genuine),
                    false_accepts=_mean(accepted, impostor),
                    training_matches=searches[arm].found.astype(float),
                    identity_leakage=(searches[arm].leaked & certain).astype(float),
                )
            by_matcher.append(
                MatcherScores(name, matchers.thresholds[name], people, groups, scores)
            )
        network = load_iris_restorer(models[CHALLENGER]).network
        return Evidence(by_matcher, _audit(matchers, watchlists, rows, clean, recipe, network))


def _audit(
    matchers: Matchers,
    watchlists: Mapping[str, Watchlist],
    rows: list[ManifestRow],
    clean: list[Pixels],
    recipe: DegradationModel,
    network: CropNetwork,
) -> list[AuditCheck]:
    """The report's trials and audit, on these people."""
    if not rows:
        return []
    # Keys are hashes, so in their order the first eyes are a fair draw from base and site.
    order = sorted(range(len(rows)), key=lambda index: rows[index].key)
    rows, image = [rows[index] for index in order], [clean[index] for index in order].__getitem__
    comparisons = compare_conditions(matchers, rows, image, recipe, network, fidelity={})
    people = Bootstrap([row.person for row in rows], _RESAMPLES)
    return audit(matchers, watchlists, comparisons, image, network, people)


def _restored(matchers: Matchers, model: ModelFile, probes: list[_Probe]) -> Iterator[Template]:
    restore = load_iris_restorer(model)
    for probe in track(probes, f"Trying {model.name}", len(probes)):
        restored = restore(ImageData(probe.frame)).image
        yield matchers.read([restored.pixels])[0] if restored else Template()


def _real(split: str) -> list[Shards]:
    """Drawn eyes are no evidence for real ones, nor against."""
    sets = (Shards(folder, split) for folder in _GROUPS)
    return [crops for crops in sets if not crops.manifest.is_sample]


def _probes(recipe: DegradationModel) -> Iterator[_Probe]:
    """Good crops degraded by their keys, then the site's poor captures as they came."""
    for crops in _real("val"):
        for index in sample_per_eye(crops.rows, IMAGES_PER_EYE, MAX_EYES):
            row, clean = crops.rows[index], crops.image(index)
            degraded = probe_degradation(row.key, recipe).apply(clean)
            yield _Probe(_GROUPS[crops.folder], row, degraded, clean)
    poor = [row for row in Manifest.read(paths.CAPTURE_CROPS).left_out() if row.split == "val"]
    for row in (poor[index] for index in sample_per_eye(poor, IMAGES_PER_EYE, MAX_EYES)):
        yield _Probe(
            SITE, row, decode_original((paths.CAPTURES / row.source).read_bytes(), "L"), None
        )


def _margins(table: Floats, genuine: Mask, impostor: Mask) -> NDArray[np.floating]:
    nearest_other = table.min(axis=1, where=impostor, initial=_TYPICAL_IMPOSTOR)
    return np.asarray((nearest_other - _mean(table, genuine)).clip(min=0))


def _mean(values: NDArray[np.generic], trials: Mask) -> NDArray[np.floating]:
    return np.asarray(np.sum(values, axis=1, where=trials) / trials.sum(axis=1).clip(min=1))
