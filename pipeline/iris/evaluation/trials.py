"""The recognition experiment: a clean gallery against clean, degraded and restored probes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Floats
from biorestore.iris.restoration import CropNetwork
from biorestore.iris.segmentation import NO_IRIS
from pipeline.core.progress import track
from pipeline.data.manifest import ManifestRow
from pipeline.data.shards import Shards
from pipeline.iris.degradation import DegradationModel, probe_degradation
from pipeline.iris.evaluation.matchers import Matchers, Template
from pipeline.metrics.full_reference import FullReferenceMetrics

CONDITIONS = ("clean", "degraded", "restored")
Images = Callable[[int], Pixels]  # The clean image of a row, by its index.
_IMAGES_AT_ONCE = 128


@dataclass(frozen=True)
class ComparisonScores:
    """Each arm's templates, in the order of `rows`, and their distances from the clean ones."""

    rows: Sequence[ManifestRow]
    templates: Mapping[str, Sequence[Template]]
    distances: dict[str, dict[str, Floats]]  # By matcher, then arm.


@dataclass(frozen=True)
class Trials:
    crops: Shards
    split: str
    comparisons: ComparisonScores
    fidelity: dict[str, FullReferenceMetrics]

    def left_out(self, screened_too: bool = False) -> list[ManifestRow]:
        """This split's captures in which `iris_crop` found no iris, or that it screened out."""
        return [
            row
            for row in self.crops.manifest.left_out()
            if row.split == self.split and (row.reason == NO_IRIS or (screened_too and row.quality))
        ]


def probe_images(
    rows: Sequence[ManifestRow],
    image: Images,
    indices: Sequence[int],
    recipe: DegradationModel,
    restore: CropNetwork,
) -> dict[str, list[Pixels]]:
    clean = [image(index) for index in indices]
    degraded = [
        probe_degradation(rows[index].key, recipe).apply(one)
        for index, one in zip(indices, clean, strict=True)
    ]
    return dict(zip(CONDITIONS, (clean, degraded, restore(degraded)), strict=True))


def compare_conditions(
    matchers: Matchers,
    rows: Sequence[ManifestRow],
    image: Images,
    recipe: DegradationModel,
    restore: CropNetwork,
    fidelity: Mapping[str, FullReferenceMetrics],
) -> ComparisonScores:
    """The arms that `fidelity` names are added to it on the way."""
    templates: dict[str, list[Template]] = {arm: [] for arm in CONDITIONS}
    starts = range(0, len(rows), _IMAGES_AT_ONCE)
    for start in track(starts, "Restoring and encoding", len(starts)):
        indices = range(len(rows))[start : start + _IMAGES_AT_ONCE]
        images = probe_images(rows, image, indices, recipe, restore)
        for arm in CONDITIONS:
            templates[arm] += matchers.read(images[arm])
        for arm, measures in fidelity.items():
            measures.add(images[arm], images["clean"])
    distances = {
        name: {
            arm: matchers.distances(name, templates[arm], templates["clean"]) for arm in CONDITIONS
        }
        for name in matchers.names
    }
    return ComparisonScores(rows, templates, distances)


def run_trials(
    matchers: Matchers,
    crops: Shards,
    split: str,
    recipe: DegradationModel,
    restore: CropNetwork,
    lpips_images: int,
) -> Trials:
    fidelity = {arm: FullReferenceMetrics(lpips_images) for arm in CONDITIONS[1:]}
    comparisons = compare_conditions(matchers, crops.rows, crops.image, recipe, restore, fidelity)
    return Trials(crops, split, comparisons, fidelity)
