"""Images as 8-bit arrays: (height, width) for grey, (height, width, 3) for RGB."""

import io
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Pixels = NDArray[np.uint8]
MAX_PIXELS = 100_000_000
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM")
SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".jp2", ".j2k", ".pgm", ".ppm"}
)


class UnusableImageError(Exception):
    """One image can't be used. The message is the reason that the manifest gives."""


def decode(data: bytes, mode: Literal["L", "RGB"]) -> Pixels:
    """Reads a user's file, upright and in 8 bits."""
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):
                image = _to_eight_bits(image)
            return np.array(image.convert(mode))
    except Image.DecompressionBombError:
        raise UnusableImageError(f"larger than {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, ValueError, SyntaxError):
        raise UnusableImageError("not a readable image") from None


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip at 255. Cameras fill 10, 12 or 14 of the 16 bits, so scale by the use."""
    values = np.asarray(image).clip(min=0)
    bits = max(8, int(values.max()).bit_length())
    return Image.fromarray((values >> (bits + bits % 2 - 8)).astype(np.uint8))


def to_png(image: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def from_png(data: bytes) -> Pixels:
    return np.array(Image.open(io.BytesIO(data)))


def resize(image: Pixels, size: int) -> Pixels:
    """To a square, with Pillow's antialiased bicubic, as super-resolution papers do."""
    return np.array(Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC))


def tile(rows: list[list[Pixels]], gap: int = 4) -> Pixels:
    """Lays images of one size out in a grid on white."""
    cells = np.array(rows)
    padding = [(0, 0), (0, 0), (0, gap), (0, gap)] + [(0, 0)] * (cells.ndim - 4)
    cells = np.pad(cells, padding, constant_values=255)
    return np.concatenate([np.concatenate(list(row), axis=1) for row in cells])[:-gap, :-gap]
