"""The gate's experiment: each model, as `restore` runs it, on the same validation probes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline import paths
from pipeline.data.images import Pixels
from pipeline.data.manifest import Manifest, Row
from pipeline.data.pictures import Picture, decode
from pipeline.data.shards import Shards
from pipeline.evaluation.verification import Protocol
from pipeline.iris.degrade import Recipe
from pipeline.iris.matcher import THRESHOLD, IrisCode, distances, find_code
from pipeline.iris.restore import IrisRestorer
from pipeline.iris.selection import few_per_eye
from pipeline.iris.trials import degradation_of
from pipeline.progress import track
from pipeline.restoring.model import Model
from pipeline.site.gate import BASE, NONE, SITE, Evidence, Scores

_EYES, _PER_EYE = 200, 4  # Of the base data, of the site's good captures, and of its poor ones.
_STRANGER = 0.45  # The nearest other eye is taken to lie no further than a typical one.


@dataclass(frozen=True)
class _Probe:
    group: str
    row: Row
    frame: Pixels
    clean: Pixels | None  # What goes into the gallery.


def gather(models: Mapping[str, Model], recipe: Recipe) -> Evidence:
    restorers = {arm: IrisRestorer(model) for arm, model in models.items()}
    probes = list(_probes(recipe))
    codes: dict[str, list[IrisCode | None]] = {arm: [] for arm in (NONE, *models)}
    for probe in track(probes, "Comparing models", len(probes)):
        codes[NONE].append(find_code(probe.frame))
        for arm, restore in restorers.items():
            restored = restore(Picture(probe.frame)).picture
            codes[arm].append(find_code(restored.pixels) if restored else None)

    enrolled = [(probe.row, find_code(probe.clean)) for probe in probes if probe.clean is not None]
    protocol = Protocol([probe.row for probe in probes], [row for row, _ in enrolled])
    genuine, impostor = protocol.genuine, protocol.impostor
    usable, groups = genuine.any(axis=1) & impostor.any(axis=1), np.array([p.group for p in probes])
    gallery = [code for _, code in enrolled]
    return Evidence(
        people=[probe.row.person for probe in probes],
        groups={group: usable & (groups == group) for group in (SITE, BASE)},
        arms={arm: _scores(distances(codes[arm], gallery), genuine, impostor) for arm in codes},
    )


def _probes(recipe: Recipe) -> Iterator[_Probe]:
    """Good crops degraded by their keys, then the site's poor captures as they came."""
    site = Shards(paths.CAPTURE_CROPS, "val")
    for group, crops in ((BASE, Shards(paths.IRIS_CROPS, "val")), (SITE, site)):
        if crops.manifest.is_sample:
            continue  # Drawn eyes are no evidence for real ones, nor against.
        for index in few_per_eye(crops.rows, _PER_EYE, _EYES):
            row, clean = crops.rows[index], crops.image(index)
            yield _Probe(group, row, degradation_of(row, recipe).apply(clean), clean)
    poor = [row for row in Manifest.read(paths.CAPTURE_CROPS).left_out() if row.split == "val"]
    for row in (poor[index] for index in few_per_eye(poor, _PER_EYE, _EYES)):
        yield _Probe(SITE, row, decode((paths.CAPTURES / row.source).read_bytes(), "L"), None)


def _scores(
    table: NDArray[np.float32], genuine: NDArray[np.bool_], impostor: NDArray[np.bool_]
) -> Scores:
    def mean(values: NDArray[np.generic], trials: NDArray[np.bool_]) -> NDArray[np.floating]:
        return np.asarray(np.sum(values, axis=1, where=trials) / trials.sum(axis=1).clip(min=1))

    nearest_other = table.min(axis=1, where=impostor, initial=_STRANGER)
    accepted = table <= THRESHOLD
    lead = (nearest_other - mean(table, genuine)).clip(min=0)
    return Scores(lead, mean(accepted, genuine), mean(accepted, impostor))
