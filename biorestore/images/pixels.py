"""Images as 8-bit arrays: (height, width) for grey, (height, width, 3) for RGB."""

import io
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]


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

    def clipped_to(self, image: Pixels) -> Self:
        """The part of the box that lies inside the image."""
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
    """Resizes with Pillow's antialiased bicubic filter, as super-resolution papers do.

    Without a `height`, the result is square.
    """
    size = (width, height or width)
    return np.array(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))


def tile(rows: list[list[Pixels]], gap: int = 4) -> Pixels:
    """Lays images of one size out in a grid on white."""
    cells = np.array(rows)
    padding = [(0, 0), (0, 0), (0, gap), (0, gap)] + [(0, 0)] * (cells.ndim - 4)
    cells = np.pad(cells, padding, constant_values=255)
    return np.concatenate([np.concatenate(list(row), axis=1) for row in cells])[:-gap, :-gap]


@dataclass(frozen=True)
class ImageData:
    """A decoded image, with all that a restored copy must keep. `pixels` are grey or RGB."""

    pixels: Pixels
    alpha: Pixels | None = None
    colour_profile: bytes | None = None
    text_entries: dict[str, str] = field(default_factory=dict)  # A PNG's text entries.
    # A PNG's chunks that say how to display its values, other than an ICC profile.
    colour_chunks: dict[bytes, bytes] = field(default_factory=dict)

    def as_mode(self, mode: Literal["L", "RGB"]) -> Pixels:
        return np.array(Image.fromarray(self.pixels).convert(mode))


def is_grey(pixels: Pixels) -> bool:
    """Whether the image is grey. Cameras often store grey as three equal channels."""
    return pixels.ndim == 2 or bool((pixels == pixels[..., :1]).all())
