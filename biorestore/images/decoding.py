"""Decodes users' image files, however they were saved, to upright 8-bit pixels."""

import io
import struct
import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO, Literal

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from biorestore.errors import TooLargeError, UnusableImageError, UserError
from biorestore.images.bit_depth import max_sample_value, to_eight_bits
from biorestore.images.pixels import ImageData, Pixels, is_grey
from biorestore.images.record import NOT_AN_ORIGINAL, is_synthesised

MAX_PIXELS = 100_000_000
MAX_FILE_BYTES = 2**30  # 100 megapixels of 16-bit RGBA take 763 MiB.
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM")
IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
    | {".jp2", ".j2k", ".jpf", ".jpx"}
)
_DECODING_ERRORS = OSError, ValueError, IndexError, SyntaxError, struct.error
_UNREADABLE = "not a readable image"
_warnings_lock = threading.Lock()  # Two threads in `catch_warnings` would spoil the filters.
_COLOUR_CHUNKS = {b"cHRM", b"cICP", b"gAMA", b"sRGB"}
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's limit is for the whole process, so it is raised only as far as ours.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors write megabytes of XMP.


def decode_original(data: bytes, mode: Literal["L", "RGB"]) -> Pixels:
    """Decodes an image to train on or match against, and refuses one with synthesised detail."""
    image = read_image(io.BytesIO(data))
    if is_synthesised(image.text_entries):
        raise UnusableImageError(NOT_AN_ORIGINAL)
    return image.as_mode(mode)


def read_image(file: BinaryIO, max_pixels: int = MAX_PIXELS) -> ImageData:
    """Decodes a file in one of `FORMATS`, or raises UnusableImageError with the reason."""
    file = file if file.seekable() else io.BytesIO(file.read())
    try:
        with _open(file, max_pixels) as opened:
            decoded = _decode(opened, file, max_sample_value(opened, file))
            chunks = _read_colour_chunks(file) if opened.format == "PNG" else {}
            return replace(decoded, colour_chunks=chunks)
    except _DECODING_ERRORS:
        raise UnusableImageError(_UNREADABLE) from None


def from_pillow(image: Image.Image, max_pixels: int = MAX_PIXELS) -> ImageData:
    """Like `read_image`, for what Pillow has made of a file. It leaves the image as it is."""
    if not image.width * image.height:
        raise UnusableImageError("an empty image")
    check_size(*image.size, max_pixels)
    try:
        return _decode(image, io.BytesIO(), max_sample=255)
    except AssertionError:
        raise UserError("The Pillow image's file is closed: call its `load` before that.") from None
    except _DECODING_ERRORS:
        raise UnusableImageError(_UNREADABLE) from None


def check_file_bytes(size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise TooLargeError(f"larger than {limit // 2**20} MiB")


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise _too_large(max_pixels)


def has_high_bit_depth(data: bytes) -> bool:
    """Whether an image has more than 8 bits a sample."""
    file = io.BytesIO(data)
    with suppress(TooLargeError, *_DECODING_ERRORS), _open(file) as image:
        return image.mode.startswith("I") or max_sample_value(image, file) > 255
    return False


def _open(file: BinaryIO, max_pixels: int = MAX_PIXELS) -> ImageFile.ImageFile:
    """Reads only the header, so an image that is too large is refused before it is decoded."""
    try:
        with (
            _warnings_lock,
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ):
            image = Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        raise _too_large(max_pixels) from None
    check_size(*image.size, max_pixels)
    return image


def _too_large(max_pixels: int) -> TooLargeError:
    return TooLargeError(f"larger than {max_pixels / 10**6:g} megapixels")


def _decode(image: Image.Image, file: BinaryIO, max_sample: int) -> ImageData:
    if image.mode == "F":
        raise UnusableImageError("floating-point pixels, whose range is unknown")
    image.load()  # A TIFF is turned upright here, and loses its tag.
    upright = _apply_orientation(to_eight_bits(image, file, max_sample))
    # A copy of a PNG has the text entries only among its `info`.
    entries = {str(name): text for name, text in image.info.items() if isinstance(text, str)}
    return _as_image_data(upright, entries)


def _read_colour_chunks(png: BinaryIO) -> dict[bytes, bytes]:
    png.seek(8)
    stream, chunks = PngImagePlugin.ChunkStream(png), {}
    while (chunk := stream.read())[0] != b"IDAT":
        name, start, length = chunk
        if name in _COLOUR_CHUNKS:
            chunks[name] = png.read(length)
        png.seek(start + length + 4)
    return chunks


def _apply_orientation(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` won't do: it rewrites every tag, and fails on a malformed one."""
    with suppress(KeyError, SyntaxError, struct.error):
        return image.transpose(_EXIF_TRANSPOSES[image.getexif()[ExifTags.Base.Orientation]])
    return image


def _as_image_data(image: Image.Image, text_entries: dict[str, str]) -> ImageData:
    profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    alpha = None
    if image.has_transparency_data:
        alpha = np.array(image.convert(f"{mode}A").getchannel("A"))
        image = image.copy()
        image.info.pop("transparency", None)
    pixels = np.array(image.convert(mode))
    if image.mode in ("P", "PA") and is_grey(pixels):
        return ImageData(pixels[..., 0].copy(), alpha, None, text_entries)
    return ImageData(pixels, alpha, profile, text_entries)
