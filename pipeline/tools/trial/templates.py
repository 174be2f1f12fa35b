"""The work on each image, spread over the cores: decode it, restore it, and extract templates."""

import hashlib
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self, TypeVar
from uuid import uuid4

import numpy as np
from joblib import Parallel, cpu_count, delayed
from PIL import Image, ImageOps

from biorestore.errors import UnusableImageError
from biorestore.images.decoding import read_image
from biorestore.images.pixels import Box, ImageData, Pixels, to_png
from biorestore.iris.matchers.iris_code import IrisCode, encode, encode_frame
from biorestore.iris.normalization import normalize
from biorestore.iris.segmentation import segment
from biorestore.result import Result, Status
from pipeline.core.errors import UserError
from pipeline.core.progress import track
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import Entry
from pipeline.iris.inference import load_iris_restorer
from pipeline.tools.restore.folder import Restorer
from pipeline.training.model_file import ModelFile

T = TypeVar("T")
THUMBNAIL_SIZE = 224
_THUMBNAIL_RADII = 1.25  # From the iris's centre to the thumbnail's edge.
# Each worker imports PyTorch and holds the network, which costs seconds and memory.
_MAX_WORKERS, _MAX_SERIAL_IMAGES = 4, 64


@dataclass(frozen=True)
class Template:
    """What the matchers read: the iris code, or a PNG of the whole frame. None never matches."""

    code: IrisCode | None = None
    file: Path | None = None


@dataclass(frozen=True)
class GalleryImage:
    row: ManifestRow
    template: Template


@dataclass(frozen=True)
class Probe:
    """Only a probe that was restored has a template in `restored`.

    `thumbnails` is a NumPy file of two images, before and after.
    """

    row: ManifestRow
    status: Status
    reason: str
    original: Template
    restored: Template | None
    thumbnails: Path


@dataclass(frozen=True)
class ModelRestorer:
    """The restorer of `restore`, which each process loads for itself."""

    file: Path
    sha256: str

    @classmethod
    def checked(cls, model: ModelFile) -> Self:
        restorer = cls(model.file.resolve(), model.sha256)
        _load(restorer)
        return restorer

    def __call__(self, image: ImageData) -> Result:
        return _load(self)(image)


@lru_cache(maxsize=1)
def _load(model: ModelRestorer) -> Restorer:
    return load_iris_restorer(ModelFile(model.file, model.file.name))


@dataclass(frozen=True)
class Extractor:
    """Keeps its files in `folder`. With `as_files`, templates are for an external matcher."""

    restore: Restorer
    folder: Path
    as_files: bool

    def gallery(self, entries: Sequence[Entry]) -> list[GalleryImage]:
        return _in_parallel(self._enrol, entries, "Enrolling")

    def probes(self, entries: Sequence[Entry]) -> list[Probe]:
        return _in_parallel(self._probe, entries, "Restoring and encoding")

    def _enrol(self, entry: Entry) -> GalleryImage:
        row, image = _read(entry)
        frame, code = image.as_mode("L"), None
        with suppress(UnusableImageError):  # Unlike a probe, it must pass validation.
            code = encode(normalize(frame, segment(frame)))
        return GalleryImage(row, Template(code, self._write(frame) if self.as_files else None))

    def _probe(self, entry: Entry) -> Probe:
        row, image = _read(entry)
        try:
            result = self.restore(image)
        except Exception as error:  # As in `restore`, one image never stops the rest.
            result = Result(Status.ERROR, f"{type(error).__name__}: {error}")
        before = image.as_mode("L")
        after = result.image.as_mode("L") if result.image else np.full_like(before, 235)
        thumbnails = self.folder / f"{uuid4().hex}.npy"
        np.save(thumbnails, [_thumbnail(f, result, len(f) / len(before)) for f in (before, after)])
        restored = self._template(after) if result.status is Status.RESTORED else None
        original = self._template(before)
        return Probe(row, result.status, result.reason, original, restored, thumbnails)

    def _template(self, frame: Pixels) -> Template:
        return Template(file=self._write(frame)) if self.as_files else Template(encode_frame(frame))

    def _write(self, frame: Pixels) -> Path:
        (file := self.folder / f"{uuid4().hex}.png").write_bytes(to_png(frame))
        return file


def _read(entry: Entry) -> tuple[ManifestRow, ImageData]:
    """The row's key becomes a hash of the pixels, which a copy in another format shares."""
    try:
        image = read_image(io.BytesIO(entry.read()))
    except UnusableImageError:
        raise UserError(f"{entry.row.source} changed during the trial: run it again.") from None
    return replace(entry.row, key=hashlib.sha256(image.as_mode("L").tobytes()).hexdigest()), image


def _thumbnail(frame: Pixels, result: Result, scale: float) -> Pixels:
    """The square around the iris or, if the restorer found none, the whole frame."""
    side = 4 * min(frame.shape)  # A longer strip would shrink to nothing.
    box = Box(0, 0, side, side)
    if "iris_radius" in result.details:
        x, y, radius = (scale * result.details[f"iris_{name}"] for name in ("x", "y", "radius"))
        reach = round(_THUMBNAIL_RADII * radius)
        box = Box(round(x) - reach, round(y) - reach, 2 * reach, 2 * reach)
    image = Image.fromarray(frame[box.clipped_to(frame).slices])
    return np.array(ImageOps.pad(image, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), color=255))


def _in_parallel(function: Callable[[Entry], T], entries: Sequence[Entry], label: str) -> list[T]:
    workers = min(cpu_count(), _MAX_WORKERS) if len(entries) > _MAX_SERIAL_IMAGES else 1
    results = Parallel(workers, return_as="generator")(map(delayed(function), entries))
    return list(track(results, label, len(entries)))
