"""The matchers that judge a restorer, behind one interface and on one scale of distance."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels, to_png
from biorestore.iris.geometry import Floats
from biorestore.iris.matchers import gradients, iris_code
from biorestore.iris.normalization import normalize
from biorestore.iris.segmentation import segment
from pipeline.core import paths
from pipeline.core.parallel import parallel_map
from pipeline.data.manifest import ManifestRow
from pipeline.data.shards import Shards
from pipeline.iris.calibration.threshold import TARGET_FAR, impostor_pairs, safe_threshold
from pipeline.iris.evaluation.external_matcher import ExternalMatcher
from pipeline.iris.params import ExternalMatcherParams
from pipeline.metrics.verification import VerificationProtocol, threshold_at_far

IRIS_CODE, GRADIENTS, EXTERNAL = "code", "gradients", "own"
MATCHER_TITLES = {
    IRIS_CODE: "the iris code",
    GRADIENTS: "the gradient matcher",
    EXTERNAL: "your matcher",
}
_BATCH_SIZE = 512


@dataclass(frozen=True)
class Template:
    """What each matcher keeps of an image. A field is None if its matcher couldn't read it."""

    code: iris_code.IrisCode | None = None
    descriptor: gradients.GradientDescriptor | None = None
    file: Path | None = None


class Matchers:
    """`folder` holds the image files for the external matcher, if there is one."""

    def __init__(self, external: ExternalMatcher | None = None, folder: Path = Path()) -> None:
        self._external, self._folder = external, folder
        self.names = (IRIS_CODE, GRADIENTS, *([EXTERNAL] if external else []))
        self.thresholds: dict[str, float] = {}

    def extract_templates(self, images: Sequence[Pixels]) -> list[Template]:
        """Extracts templates. Each image is segmented anew, with no help from its original."""
        templates = list(parallel_map(_extract_template, images))
        if self._external:
            for index, image in enumerate(images):
                (file := self._folder / f"{uuid4().hex}.png").write_bytes(to_png(image))
                templates[index] = replace(templates[index], file=file)
        return templates

    def read_crops(self, crops: Shards, indices: Sequence[int]) -> list[Template]:
        templates = []
        for start in range(0, len(indices), _BATCH_SIZE):
            templates += self.extract_templates(
                [crops.image(i) for i in indices[start : start + _BATCH_SIZE]]
            )
        return templates

    def calibrate(
        self, clean: Sequence[Template], rows: Sequence[ManifestRow], sources: Sequence[str] = ()
    ) -> None:
        """Sets each matcher's threshold for the target FAR, on validation people's clean images.

        `sources` names each image's data set, if there are several.
        """
        by_matcher = {name: self.distances(name, clean, clean) for name in (IRIS_CODE, GRADIENTS)}
        impostor = impostor_pairs(by_matcher[IRIS_CODE], rows)
        for name, distances in by_matcher.items():
            self.thresholds[name] = safe_threshold(distances, impostor, rows, sources)
        if self._external:  # Only its scores' order is known, so there is no tail to fit.
            distances = self._external.calibrate(
                [template.file for template in clean], VerificationProtocol(rows, rows)
            )
            self.thresholds[EXTERNAL] = threshold_at_far(distances[impostor], TARGET_FAR)

    def distances(
        self, name: str, probes: Sequence[Template], gallery: Sequence[Template]
    ) -> Floats:
        if self._external and name == EXTERNAL:
            return self._external.distances([t.file for t in probes], [t.file for t in gallery])
        if name == GRADIENTS:
            return gradients.gradient_distances(
                [t.descriptor for t in probes], [t.descriptor for t in gallery]
            )
        return iris_code.hamming_distances([t.code for t in probes], [t.code for t in gallery])


@contextmanager
def open_matchers(params: ExternalMatcherParams) -> Iterator[Matchers]:
    """The image files that an external matcher needs are deleted on exit."""
    if not params.command.strip():
        yield Matchers()
        return
    paths.MATCHING.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=paths.MATCHING) as folder:
        yield Matchers(ExternalMatcher(params), Path(folder).resolve())


def _extract_template(image: Pixels) -> Template:
    try:
        normalized = normalize(image, segment(image, validate=False))
    except UnusableImageError:
        return Template()
    return Template(iris_code.encode(normalized), gradients.describe_gradients(normalized))
