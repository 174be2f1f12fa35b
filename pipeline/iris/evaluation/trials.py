"""The recognition experiment: a clean gallery against clean, degraded and restored probes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
ImageLoader = Callable[[int], Pixels]  # Returns a row's clean image, given the row's index.
_BATCH_SIZE = 128


@dataclass(frozen=True)
class ComparisonScores:
    """Each condition's templates, in the order of `rows`, and their distances to the gallery."""

    rows: Sequence[ManifestRow]
    templates: Mapping[str, Sequence[Template]]
    distances: dict[str, dict[str, Floats]]  # By matcher, then by condition.


@dataclass(frozen=True)
class Trials:
    crops: Shards
    split: str
    comparisons: ComparisonScores
    full_reference: dict[str, FullReferenceMetrics]

    def left_out(self, include_screened: bool = False) -> list[ManifestRow]:
        """The split's captures that `iris_crop` couldn't segment and, if asked, screened out."""
        return [
            row
            for row in self.crops.manifest.left_out()
            if row.split == self.split
            and (row.reason == NO_IRIS or (include_screened and row.quality))
        ]


def probe_images(
    rows: Sequence[ManifestRow],
    load_image: ImageLoader,
    indices: Sequence[int],
    degradation: DegradationModel,
    restore: CropNetwork,
) -> dict[str, list[Pixels]]:
    """Returns the images at `indices` in each condition."""
    clean = [load_image(index) for index in indices]
    degraded = [
        probe_degradation(rows[index].key, degradation).apply(image)
        for index, image in zip(indices, clean, strict=True)
    ]
    return dict(zip(CONDITIONS, (clean, degraded, restore(degraded)), strict=True))


def compare_conditions(
    matchers: Matchers,
    rows: Sequence[ManifestRow],
    load_image: ImageLoader,
    degradation: DegradationModel,
    restore: CropNetwork,
    full_reference: Mapping[str, FullReferenceMetrics],
) -> ComparisonScores:
    """Also adds each condition's images to its full-reference metrics, if it is given any."""

    def batches() -> Iterator[list[Pixels]]:
        starts = range(0, len(rows), _BATCH_SIZE)
        for start in track(starts, "Restoring and encoding", len(starts)):
            indices = range(len(rows))[start : start + _BATCH_SIZE]
            images = probe_images(rows, load_image, indices, degradation, restore)
            yield [image for versions in zip(*images.values(), strict=True) for image in versions]
            for condition, metrics in full_reference.items():
                metrics.add(images[condition], images["clean"])

    extracted = matchers.extract_batches(batches())
    templates = {name: extracted[n :: len(CONDITIONS)] for n, name in enumerate(CONDITIONS)}
    distances = {
        name: {
            condition: matchers.distances(name, templates[condition], templates["clean"])
            for condition in CONDITIONS
        }
        for name in matchers.names
    }
    return ComparisonScores(rows, templates, distances)


def run_trials(
    matchers: Matchers,
    crops: Shards,
    split: str,
    degradation: DegradationModel,
    restore: CropNetwork,
    lpips_images: int,
) -> Trials:
    full_reference = {condition: FullReferenceMetrics(lpips_images) for condition in CONDITIONS[1:]}
    comparisons = compare_conditions(
        matchers, crops.rows, crops.image, degradation, restore, full_reference
    )
    return Trials(crops, split, comparisons, full_reference)
