"""The matchers that judge a restorer, behind one interface and on one scale of distance."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from pipeline import paths
from pipeline.data.images import Pixels, UnusableImageError, to_png
from pipeline.data.manifest import Row
from pipeline.data.shards import Shards
from pipeline.evaluation.verification import Protocol, threshold_for
from pipeline.iris import gradients, matcher
from pipeline.iris.geometry import Floats
from pipeline.iris.locate import locate
from pipeline.iris.own_matcher import Command
from pipeline.iris.params import OwnMatcher
from pipeline.iris.threshold import FAR, impostor_pairs, safe_threshold
from pipeline.iris.unwrap import unwrap
from pipeline.parallel import parallel_map

CODE, GRADIENTS, OWN = "code", "gradients", "own"
TITLES = {CODE: "the iris code", GRADIENTS: "the gradient matcher", OWN: "your matcher"}
_AT_ONCE = 512


@dataclass(frozen=True)
class Template:
    """What each matcher keeps of an image. It has nothing of one that it couldn't read."""

    code: matcher.IrisCode | None = None
    cells: gradients.Gradients | None = None
    file: Path | None = None


class Panel:
    """`folder` holds the images that the user's matcher reads, if there is one."""

    def __init__(self, own: Command | None = None, folder: Path = Path()) -> None:
        self._own, self._folder = own, folder
        self.matchers = (CODE, GRADIENTS, *([OWN] if own else []))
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
        self, clean: Sequence[Template], rows: Sequence[Row], sources: Sequence[str] = ()
    ) -> None:
        """Sets each matcher's threshold for FAR, on validation people's clean images.

        `sources` names each image's data set, if there are several.
        """
        tables = {name: self.distances(name, clean, clean) for name in (CODE, GRADIENTS)}
        impostor = impostor_pairs(tables[CODE], rows)
        for name, table in tables.items():
            self.thresholds[name] = safe_threshold(table, impostor, rows, sources)
        if self._own:  # Only its scores' order is known, so there is no tail to fit.
            table = self._own.calibrate([one.file for one in clean], Protocol(rows, rows))
            self.thresholds[OWN] = threshold_for(table[impostor], FAR)

    def distances(
        self, name: str, probes: Sequence[Template], gallery: Sequence[Template]
    ) -> Floats:
        sides = probes, gallery
        if self._own and name == OWN:
            return self._own.distances(*([one.file for one in side] for side in sides))
        if name == GRADIENTS:
            return gradients.distances(*([one.cells for one in side] for side in sides))
        return matcher.distances(*([one.code for one in side] for side in sides))


@contextmanager
def convened(own: OwnMatcher) -> Iterator[Panel]:
    if not own.command.strip():
        yield Panel()
        return
    paths.MATCHING.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=paths.MATCHING) as folder:
        yield Panel(Command(own), Path(folder).resolve())


def _template(image: Pixels) -> Template:
    try:
        sheet = unwrap(image, locate(image))
    except UnusableImageError:
        return Template()
    return Template(matcher.encode(sheet), gradients.describe(sheet))
