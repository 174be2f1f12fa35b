"""The recognition experiment: a clean gallery against clean, degraded and restored probes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pipeline.data.images import Pixels
from pipeline.data.manifest import Row
from pipeline.data.shards import Shards
from pipeline.evaluation.fidelity import Fidelity
from pipeline.evaluation.verification import Protocol
from pipeline.iris.degrade import Degradation, Recipe
from pipeline.iris.locate import NO_IRIS
from pipeline.iris.matcher import FAILED, IrisCode, distances, find_code
from pipeline.parallel import parallel_map
from pipeline.progress import track
from pipeline.seeds import generator_of

ARMS = ("clean", "degraded", "restored")
Restorer = Callable[[Sequence[Pixels]], list[Pixels]]
_IMAGES_AT_ONCE = 128


@dataclass
class Trials:
    """Each arm's codes, in the order of `crops.rows`. None is an iris that wasn't found."""

    crops: Shards
    split: str
    codes: dict[str, list[IrisCode | None]] = field(default_factory=dict)
    fidelity: dict[str, Fidelity] = field(default_factory=dict)
    _tables: dict[str, NDArray[np.float32]] = field(default_factory=dict, init=False)

    def left_out(self, screened_too: bool = False) -> list[Row]:
        """This split's captures in which `iris_crop` found no iris, or that it screened out."""
        return [
            row
            for row in self.crops.manifest.left_out()
            if row.split == self.split and (row.reason == NO_IRIS or (screened_too and row.quality))
        ]

    def match(self, arm: str, failed: Sequence[Row]) -> tuple[NDArray[np.float32], Protocol]:
        """The `failed` captures are probes too, and are rejected by everyone."""
        if arm not in self._tables:
            self._tables[arm] = distances(self.codes[arm], self.codes["clean"])
        table = np.pad(self._tables[arm], ((0, len(failed)), (0, 0)), constant_values=FAILED)
        return table, Protocol([*self.crops.rows, *failed], self.crops.rows)


def degradation_of(row: Row, recipe: Recipe) -> Degradation:
    """Fixed by the image's key, so that every model meets the same probes."""
    return Degradation.draw(recipe, generator_of("probe", row.key))


def probe_images(
    crops: Shards, indices: Sequence[int], recipe: Recipe, restore: Restorer
) -> dict[str, list[Pixels]]:
    clean = [crops.image(index) for index in indices]
    degraded = [
        degradation_of(crops.rows[index], recipe).apply(image)
        for index, image in zip(indices, clean, strict=True)
    ]
    return dict(zip(ARMS, (clean, degraded, restore(degraded)), strict=True))


def run_trials(
    crops: Shards, split: str, recipe: Recipe, restore: Restorer, lpips_images: int
) -> Trials:
    trials = Trials(
        crops, split, {arm: [] for arm in ARMS}, {arm: Fidelity(lpips_images) for arm in ARMS[1:]}
    )
    batches = crops.batches(_IMAGES_AT_ONCE)
    for indices in track(batches, "Restoring and encoding", len(batches)):
        images = probe_images(crops, indices, recipe, restore)
        for arm in ARMS:
            # The iris is located anew in each arm's own image: no arm borrows the clean circles.
            trials.codes[arm] += parallel_map(find_code, images[arm])
        for arm, fidelity in trials.fidelity.items():
            fidelity.add(images[arm], images["clean"])
    return trials


def clean_trials(crops: Shards, split: str) -> Trials:
    trials = Trials(crops, split, {"clean": []})
    for indices in crops.batches(_IMAGES_AT_ONCE):
        trials.codes["clean"] += parallel_map(find_code, [crops.image(index) for index in indices])
    return trials
