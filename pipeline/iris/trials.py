"""The recognition experiment: a clean gallery against clean, degraded and restored probes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pipeline.data.images import Pixels
from pipeline.data.manifest import Row
from pipeline.data.shards import Shards
from pipeline.evaluation.fidelity import Fidelity
from pipeline.iris.degrade import Recipe, degradation_of
from pipeline.iris.geometry import Floats
from pipeline.iris.locate import NO_IRIS
from pipeline.iris.panel import Panel, Template
from pipeline.progress import track

ARMS = ("clean", "degraded", "restored")
Restorer = Callable[[Sequence[Pixels]], list[Pixels]]
Images = Callable[[int], Pixels]  # The clean image of a row, by its index.
_IMAGES_AT_ONCE = 128


@dataclass(frozen=True)
class Comparisons:
    """Each arm's templates, in the order of `rows`, and their distances from the clean ones."""

    rows: Sequence[Row]
    templates: Mapping[str, Sequence[Template]]
    distances: dict[str, dict[str, Floats]]  # By matcher, then arm.


@dataclass(frozen=True)
class Trials:
    crops: Shards
    split: str
    comparisons: Comparisons
    fidelity: dict[str, Fidelity]

    def left_out(self, screened_too: bool = False) -> list[Row]:
        """This split's captures in which `iris_crop` found no iris, or that it screened out."""
        return [
            row
            for row in self.crops.manifest.left_out()
            if row.split == self.split and (row.reason == NO_IRIS or (screened_too and row.quality))
        ]


def probe_images(
    rows: Sequence[Row], image: Images, indices: Sequence[int], recipe: Recipe, restore: Restorer
) -> dict[str, list[Pixels]]:
    clean = [image(index) for index in indices]
    degraded = [
        degradation_of(rows[index].key, recipe).apply(one)
        for index, one in zip(indices, clean, strict=True)
    ]
    return dict(zip(ARMS, (clean, degraded, restore(degraded)), strict=True))


def compare_arms(
    panel: Panel,
    rows: Sequence[Row],
    image: Images,
    recipe: Recipe,
    restore: Restorer,
    fidelity: Mapping[str, Fidelity],
) -> Comparisons:
    """The arms that `fidelity` names are added to it on the way."""
    templates: dict[str, list[Template]] = {arm: [] for arm in ARMS}
    starts = range(0, len(rows), _IMAGES_AT_ONCE)
    for start in track(starts, "Restoring and encoding", len(starts)):
        indices = range(len(rows))[start : start + _IMAGES_AT_ONCE]
        images = probe_images(rows, image, indices, recipe, restore)
        for arm in ARMS:
            templates[arm] += panel.read(images[arm])
        for arm, measures in fidelity.items():
            measures.add(images[arm], images["clean"])
    distances = {
        name: {arm: panel.distances(name, templates[arm], templates["clean"]) for arm in ARMS}
        for name in panel.matchers
    }
    return Comparisons(rows, templates, distances)


def run_trials(
    panel: Panel, crops: Shards, split: str, recipe: Recipe, restore: Restorer, lpips_images: int
) -> Trials:
    fidelity = {arm: Fidelity(lpips_images) for arm in ARMS[1:]}
    comparisons = compare_arms(panel, crops.rows, crops.image, recipe, restore, fidelity)
    return Trials(crops, split, comparisons, fidelity)
