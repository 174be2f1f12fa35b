"""Images as 8-bit arrays: (height, width) for grey, (height, width, 3) for RGB."""

import io
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]
SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
    | {".jp2", ".j2k", ".jpf", ".jpx"}
)


class UnusableImageError(Exception):
    """One image can't be used. The message is the reason that a manifest or results.csv gives."""


class TooLargeError(UnusableImageError):
    pass


class Box(NamedTuple):
    """A rectangle of whole pixels."""

    left: int
    top: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def scaled(self, factor: int) -> Self:
        return type(self)(*(factor * length for length in self))

    def inside(self, image: Pixels) -> Self:
        """The part of the box that the image has."""
        left, top = max(self.left, 0), max(self.top, 0)
        right = min(self.left + self.width, image.shape[1])
        bottom = min(self.top + self.height, image.shape[0])
        return type(self)(left, top, right - left, bottom - top)


def to_png(image: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def from_png(data: bytes) -> Pixels:
    return np.array(Image.open(io.BytesIO(data)))


def resize(image: Pixels, width: int, height: int | None = None) -> Pixels:
    """To a square by default, with Pillow's antialiased bicubic, as super-resolution papers do."""
    size = (width, height or width)
    return np.array(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))


def tile(rows: list[list[Pixels]], gap: int = 4) -> Pixels:
    """Lays images of one size out in a grid on white."""
    cells = np.array(rows)
    padding = [(0, 0), (0, 0), (0, gap), (0, gap)] + [(0, 0)] * (cells.ndim - 4)
    cells = np.pad(cells, padding, constant_values=255)
    return np.concatenate([np.concatenate(list(row), axis=1) for row in cells])[:-gap, :-gap]
