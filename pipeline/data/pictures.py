"""Users' image files, however they were saved, as upright 8-bit pixels."""

import io
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin

from pipeline.data.images import Pixels, UnusableImageError

MAX_PIXELS = 100_000_000
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM")
Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit warns of sizes that ours allows.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors write megabytes of XMP.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class TooLargeError(UnusableImageError):
    pass


@dataclass(frozen=True)
class Picture:
    """`pixels` are grey or RGB, as the file was."""

    pixels: Pixels
    alpha: Pixels | None = None
    colour_profile: bytes | None = None
    notes: dict[str, str] = field(default_factory=dict)  # A PNG's text entries.

    def as_mode(self, mode: Literal["L", "RGB"]) -> Pixels:
        return np.array(Image.fromarray(self.pixels).convert(mode))


def decode(data: bytes, mode: Literal["L", "RGB"]) -> Pixels:
    return read_picture(io.BytesIO(data)).as_mode(mode)


def read_picture(file: BinaryIO) -> Picture:
    try:
        with Image.open(file, formats=FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise TooLargeError(f"larger than {MAX_PIXELS // 10**6} megapixels")
            if opened.mode == "F":
                raise UnusableImageError("floating-point pixels, whose range is unknown")
            opened.load()  # A TIFF is turned upright here, and loses its tag.
            image = _upright(_in_eight_bits(opened, file))
            return _as_picture(image, dict(getattr(opened, "text", {})))
    except (OSError, ValueError, SyntaxError, struct.error):
        raise UnusableImageError("not a readable image") from None


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` rewrites every tag, and fails if any one is malformed."""
    with suppress(KeyError, SyntaxError, struct.error):
        return image.transpose(_TURNS[image.getexif()[ExifTags.Base.Orientation]])
    return image


def _as_picture(image: Image.Image, notes: dict[str, str]) -> Picture:
    profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    alpha = None
    if image.has_transparency_data:
        alpha = np.array(image.convert(f"{mode}A").getchannel("A"))
        image.info.pop("transparency", None)
    pixels = np.array(image.convert(mode))
    if image.mode in ("P", "PA") and is_neutral(pixels):
        return Picture(pixels[..., 0].copy(), alpha, None, notes)
    return Picture(pixels, alpha, profile, notes)


def is_neutral(pixels: Pixels) -> bool:
    """Whether it is grey, which cameras often store as three equal channels."""
    return pixels.ndim == 2 or bool((pixels == pixels[..., :1]).all())


def _in_eight_bits(image: Image.Image, file: BinaryIO) -> Image.Image:
    if image.mode.startswith("I"):
        values = _shortened(np.asarray(image))
        if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
            values = 255 - values  # A TIFF in which white is zero.
    elif (deep := _deep_channels(image, file)) is not None:
        values = _shortened(deep[..., 2::-1])
        if image.mode == "RGBA":
            values = np.dstack([values, _shortened(deep[..., 3])])
    else:
        return image
    shortened = Image.fromarray(values)
    shortened.info = {name: value for name, value in image.info.items() if name != "transparency"}
    return shortened


def _deep_channels(image: Image.Image, file: BinaryIO) -> NDArray[np.integer] | None:
    """Of 16-bit colour Pillow keeps the high bytes, which 10 or 12 bits leave nearly black."""
    if image.mode not in ("RGB", "RGBA") or np.asarray(image)[..., :3].max() >= 64:
        return None
    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    return np.asarray(values) if values is not None and values.dtype == np.uint16 else None


def _shortened(values: NDArray[np.integer]) -> Pixels:
    """Pillow would clip at 255. Cameras fill 10, 12 or 14 of the 16 bits, so scale by the use."""
    values = values.clip(min=0)
    bits = max(8, int(values.max()).bit_length())
    return (values >> (bits + bits % 2 - 8)).astype(np.uint8)
