"""The work on each image, spread over the cores: decode it, restore it, and extract templates."""

import hashlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import numpy as np
from joblib import Parallel, delayed
from PIL import Image, ImageOps

from biorestore.errors import UnusableImageError
from biorestore.images.decoding import read_image
from biorestore.images.pixels import Box, ImageData, Pixels, to_png
from biorestore.result import Result, Status
from pipeline.core.errors import UserError
from pipeline.core.progress import track
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import Entry
from pipeline.tools.model_source import ModelSource
from pipeline.tools.trial.modalities import Modality, Template

T = TypeVar("T")
THUMBNAIL_SIZE = 224
_MAX_SERIAL_IMAGES = 64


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
class Extractor:
    """Keeps its files in `folder`. With `as_files`, templates are for an external matcher."""

    model: ModelSource
    modality: Modality
    folder: Path
    as_files: bool

    def gallery(self, entries: Sequence[Entry]) -> list[GalleryImage]:
        return self._in_parallel(self._enrol, entries, "Enrolling")

    def probes(self, entries: Sequence[Entry]) -> list[Probe]:
        return self._in_parallel(self._probe, entries, "Restoring and encoding")

    def _enrol(self, entry: Entry) -> GalleryImage:
        (row, image), modality = _read(entry), self.modality
        pixels = modality.pixels(image)
        file = self._write(pixels) if self.as_files else None
        return GalleryImage(row, replace(modality.enrol(pixels, self.as_files), file=file))

    def _probe(self, entry: Entry) -> Probe:
        (row, image), modality = _read(entry), self.modality
        restore = modality.restorer(self.model.load())
        try:
            result = restore(image)
        except Exception as error:  # As in `restore`, one image never stops the rest.
            result = Result(Status.ERROR, f"{type(error).__name__}: {error}")
        before = modality.pixels(image, result.output)
        after = modality.pixels(result.output) if result.output else np.full_like(before, 235)
        thumbnails, region = self.folder / f"{uuid4().hex}.npy", modality.region(result)
        np.save(
            thumbnails, [_thumbnail(f, region, len(f) / len(image.pixels)) for f in (before, after)]
        )
        if len(result.face_boxes) > 1 and not result.reason:
            result = replace(result, reason="several faces: crop it, or another may be matched")
        copies = [before, after] if result.status is Status.RESTORED else [before]
        if self.as_files:
            original, *restored = (Template(file=self._write(copy)) for copy in copies)
        else:
            original, *restored = modality.templates(copies, modality.pixels(image))
        return Probe(
            row, result.status, result.reason, original, next(iter(restored), None), thumbnails
        )

    def _in_parallel(
        self, work: Callable[[Entry], T], entries: Sequence[Entry], label: str
    ) -> list[T]:
        workers = self.model.max_processes if len(entries) > _MAX_SERIAL_IMAGES else 1
        results = Parallel(workers, return_as="generator")(map(delayed(work), entries))
        return list(track(results, label, len(entries)))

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


def _thumbnail(frame: Pixels, region: Box | None, scale: float) -> Pixels:
    """The region, which is in pixels of the input, or else the whole frame."""
    side = 4 * min(frame.shape[:2])  # A longer strip would shrink to nothing.
    box = Box(*(round(scale * length) for length in region)) if region else Box(0, 0, side, side)
    image = Image.fromarray(frame[box.clipped_to(frame).slices])
    return np.array(ImageOps.pad(image, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), color="white"))
