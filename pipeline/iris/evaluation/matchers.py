"""The matchers that judge a restorer, behind one interface and on one scale of distance."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import numpy as np

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels, to_png
from biorestore.iris.geometry import Floats
from biorestore.iris.matchers import gradients, iris_code
from biorestore.iris.normalization import normalize
from biorestore.iris.segmentation import segment
from pipeline.core import paths
from pipeline.core.parallel import map_batches, thread_map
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
_BATCH_SIZE, _PROBES_PER_THREAD = 512, 512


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
        return self.extract_batches([images])

    def extract_batches(self, batches: Iterable[Sequence[Pixels]]) -> list[Template]:
        """The templates of all the batches. Each batch is made while the one before is encoded."""
        folder = self._folder if self._external else None
        return list(map_batches(partial(_extract_template, folder), batches))

    def read_crops(self, crops: Shards, indices: Sequence[int]) -> list[Template]:
        return self.extract_batches(
            [crops.image(index) for index in indices[start : start + _BATCH_SIZE]]
            for start in range(0, len(indices), _BATCH_SIZE)
        )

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
        distances = np.empty((len(probes), len(gallery)), np.float32)

        def compare(start: int) -> None:
            rows = slice(start, start + _PROBES_PER_THREAD)
            # Both distances are symmetric, so half of a set's own table is a copy.
            columns = slice(start if probes is gallery else 0, None)
            distances[rows, columns] = _built_in_distances(name, probes[rows], gallery[columns])
            if probes is gallery:
                distances[rows.stop :, rows] = distances[rows, rows.stop :].T

        list(thread_map(compare, range(0, len(probes), _PROBES_PER_THREAD)))
        return distances


@contextmanager
def open_matchers(params: ExternalMatcherParams) -> Iterator[Matchers]:
    """The image files that an external matcher needs are deleted on exit."""
    if not params.command.strip():
        yield Matchers()
        return
    paths.MATCHING.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=paths.MATCHING) as folder:
        yield Matchers(ExternalMatcher(params), Path(folder).resolve())


def _built_in_distances(
    name: str, probes: Sequence[Template], gallery: Sequence[Template]
) -> Floats:
    if name == GRADIENTS:
        return gradients.gradient_distances(
            [t.descriptor for t in probes], [t.descriptor for t in gallery]
        )
    return iris_code.hamming_distances([t.code for t in probes], [t.code for t in gallery])


def _extract_template(folder: Path | None, image: Pixels) -> Template:
    """With a `folder`, the image is also saved there for the external matcher."""
    if file := folder / f"{uuid4().hex}.png" if folder else None:
        file.write_bytes(to_png(image))
    try:
        normalized = normalize(image, segment(image, validate=False))
    except UnusableImageError:
        return Template(file=file)
    return Template(iris_code.encode(normalized), gradients.describe_gradients(normalized), file)
