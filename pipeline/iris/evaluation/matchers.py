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
_AT_ONCE = 512


@dataclass(frozen=True)
class Template:
    """What each matcher keeps of an image. It has nothing of one that it couldn't read."""

    code: iris_code.IrisCode | None = None
    cells: gradients.GradientDescriptor | None = None
    file: Path | None = None


class Matchers:
    """`folder` holds the images that the user's matcher reads, if there is one."""

    def __init__(self, own: ExternalMatcher | None = None, folder: Path = Path()) -> None:
        self._own, self._folder = own, folder
        self.names = (IRIS_CODE, GRADIENTS, *([EXTERNAL] if own else []))
        self.thresholds: dict[str, float] = {}

    def read(self, images: Sequence[Pixels]) -> list[Template]:
        """The iris is located anew in each image: none borrows its clean original's circles."""
        templates = list(parallel_map(_template, images))
        if self._own:
            for index, image in enumerate(images):
                (file := self._folder / f"{uuid4().hex}.png").write_bytes(to_png(image))
                templates[index] = replace(templates[index], file=file)
        return templates

    def read_crops(self, crops: Shards, indices: Sequence[int]) -> list[Template]:
        parts = (indices[at : at + _AT_ONCE] for at in range(0, len(indices), _AT_ONCE))
        return [one for part in parts for one in self.read([crops.image(i) for i in part])]

    def calibrate(
        self, clean: Sequence[Template], rows: Sequence[ManifestRow], sources: Sequence[str] = ()
    ) -> None:
        """Sets each matcher's threshold for FAR, on validation people's clean images.

        `sources` names each image's data set, if there are several.
        """
        tables = {name: self.distances(name, clean, clean) for name in (IRIS_CODE, GRADIENTS)}
        impostor = impostor_pairs(tables[IRIS_CODE], rows)
        for name, table in tables.items():
            self.thresholds[name] = safe_threshold(table, impostor, rows, sources)
        if self._own:  # Only its scores' order is known, so there is no tail to fit.
            table = self._own.calibrate(
                [one.file for one in clean], VerificationProtocol(rows, rows)
            )
            self.thresholds[EXTERNAL] = threshold_at_far(table[impostor], TARGET_FAR)

    def distances(
        self, name: str, probes: Sequence[Template], gallery: Sequence[Template]
    ) -> Floats:
        sides = probes, gallery
        if self._own and name == EXTERNAL:
            return self._own.distances(*([one.file for one in side] for side in sides))
        if name == GRADIENTS:
            return gradients.gradient_distances(*([one.cells for one in side] for side in sides))
        return iris_code.hamming_distances(*([one.code for one in side] for side in sides))


@contextmanager
def open_matchers(own: ExternalMatcherParams) -> Iterator[Matchers]:
    if not own.command.strip():
        yield Matchers()
        return
    paths.MATCHING.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=paths.MATCHING) as folder:
        yield Matchers(ExternalMatcher(own), Path(folder).resolve())


def _template(image: Pixels) -> Template:
    try:
        sheet = normalize(image, segment(image, validate=False))
    except UnusableImageError:
        return Template()
    return Template(iris_code.encode(sheet), gradients.describe_gradients(sheet))
