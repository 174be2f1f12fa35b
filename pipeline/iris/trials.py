"""The recognition experiment: a clean gallery against clean, degraded and restored probes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pipeline.data.images import Pixels
from pipeline.data.manifest import Row
from pipeline.data.shards import Shards
from pipeline.evaluation.fidelity import Fidelity
from pipeline.iris.degrade import Recipe, degradation_of
from pipeline.iris.locate import NO_IRIS
from pipeline.iris.panel import Panel, Template
from pipeline.progress import track

ARMS = ("clean", "degraded", "restored")
Restorer = Callable[[Sequence[Pixels]], list[Pixels]]
_IMAGES_AT_ONCE = 128


@dataclass(frozen=True)
class Trials:
    """Each arm's templates, in the order of `crops.rows`."""

    crops: Shards
    split: str
    templates: dict[str, list[Template]]
    fidelity: dict[str, Fidelity]

    def left_out(self, screened_too: bool = False) -> list[Row]:
        """This split's captures in which `iris_crop` found no iris, or that it screened out."""
        return [
            row
            for row in self.crops.manifest.left_out()
            if row.split == self.split and (row.reason == NO_IRIS or (screened_too and row.quality))
        ]


def probe_images(
    crops: Shards, indices: Sequence[int], recipe: Recipe, restore: Restorer
) -> dict[str, list[Pixels]]:
    clean = [crops.image(index) for index in indices]
    degraded = [
        degradation_of(crops.rows[index].key, recipe).apply(image)
        for index, image in zip(indices, clean, strict=True)
    ]
    return dict(zip(ARMS, (clean, degraded, restore(degraded)), strict=True))


def run_trials(
    panel: Panel, crops: Shards, split: str, recipe: Recipe, restore: Restorer, lpips_images: int
) -> Trials:
    trials = Trials(
        crops, split, {arm: [] for arm in ARMS}, {arm: Fidelity(lpips_images) for arm in ARMS[1:]}
    )
    batches = crops.batches(_IMAGES_AT_ONCE)
    for indices in track(batches, "Restoring and encoding", len(batches)):
        images = probe_images(crops, indices, recipe, restore)
        for arm in ARMS:
            trials.templates[arm] += panel.read(images[arm])
        for arm, fidelity in trials.fidelity.items():
            fidelity.add(images[arm], images["clean"])
    return trials
