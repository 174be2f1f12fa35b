"""Converts images of high bit depth to 8 bits, where Pillow would clip, wrap or truncate them."""

from typing import BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels

Samples = NDArray[np.integer]
_MAX_HOT_SHARE = 0.01
_CODESTREAM = b"\xff\x4f\xff\x51"  # The first two markers of a JPEG 2000 codestream.
_PRECISION_OFFSET = 42  # The offset from them to the first component's bit depth, less one.
_UNSUPPORTED = "16-bit samples in a layout that biorestore can't read"


def max_sample_value(image: ImageFile.ImageFile, file: BinaryIO) -> int:
    """The largest value that the file's samples can hold. Call it before the image is loaded."""
    layout = image.tile[0][3] if image.tile else None
    if image.format == "PNG":
        bits = {"L;2": 2, "L;4": 4}.get(str(layout), 16 if ";16" in str(layout) else 8)
    elif image.format == "TIFF":
        bits = max(_tiff_tag(image, ExifTags.Base.BitsPerSample) or [1])
    elif image.format == "JPEG2000":
        file.seek(0)
        data = file.read()
        bits = (data[data.index(_CODESTREAM) + _PRECISION_OFFSET] & 127) + 1
    elif image.format == "PPM" and image.mode == "RGB" and isinstance(layout, tuple):
        return max(255, layout[-1])
    else:
        bits = 8
    return 2**bits - 1


def to_eight_bits(image: Image.Image, file: BinaryIO, max_sample: int) -> Image.Image:
    """Converts a loaded image to 8 bits a sample. `max_sample` is its `max_sample_value`."""
    if image.mode.startswith("I"):
        colour, alpha = np.atleast_3d(np.asarray(image)).clip(min=0), None
    elif max_sample > 255 and image.mode != "CMYK":
        colour, alpha = _decode_16_bit(image, file, max_sample)
    else:
        if image.mode == "L" and max_sample < 255 and "transparency" in image.info:
            # Pillow stretches 2 or 4 bits to 8, but not the colour key.
            key = image.info["transparency"] & max_sample
            image.info["transparency"] = key * (255 // max_sample)
        return image
    if (key := image.info.get("transparency")) is not None:
        alpha = (colour != key).any(axis=2) * np.uint16(65535)
    white_is_zero = _tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == (0,)
    result = from_sixteen_bits(colour, alpha, white_is_zero)
    result.info = {name: value for name, value in image.info.items() if name != "transparency"}
    return result


def from_sixteen_bits(
    colour: Samples, alpha: Samples | None, white_is_zero: bool = False
) -> Image.Image:
    """Keeps the top 8 of the bits in use. `colour` is (height, width, channels)."""
    bits = _bits_in_use(colour, alpha)
    planes = [_top_eight_bits(plane, bits) for plane in np.moveaxis(colour, 2, 0)]
    if white_is_zero:
        planes = [255 - plane for plane in planes]
    if alpha is not None:
        planes.append(_top_eight_bits(alpha, 16 if int(alpha.max()) >> bits else bits))
    return Image.fromarray(np.dstack(planes) if len(planes) > 1 else planes[0])


def _decode_16_bit(
    image: Image.Image, file: BinaryIO, max_sample: int
) -> tuple[Samples, Samples | None]:
    """Decodes colour and alpha with OpenCV, and stretches them to 16 bits as Pillow does grey."""
    file.seek(0)
    decoded = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    # Pillow and OpenCV both misread a TIFF that stores each channel as a separate plane.
    planar = _tiff_tag(image, ExifTags.Base.PlanarConfiguration) == (2,)
    if decoded is None or decoded.dtype != np.uint16 or planar:
        raise UnusableImageError(_UNSUPPORTED)
    values: Samples = np.atleast_3d(decoded)
    if max_sample < 65535:
        values = values.astype(np.uint32) * 65536 // (max_sample + 1)
    # Byte 25 of a PNG is its colour type. Both libraries report grey with alpha as RGBA.
    file.seek(25)
    grey_with_alpha = image.format == "PNG" and file.read(1) == b"\4"
    colour = values[..., :1] if grey_with_alpha else values[..., 2::-1]
    alpha = values[..., 3] if image.mode == "RGBA" else None
    if alpha is not None and _tiff_tag(image, ExifTags.Base.ExtraSamples) == (1,):  # Premultiplied.
        colour = (colour.astype(np.uint32) * 65535 // alpha[..., None].clip(min=1)).clip(max=65535)
    return colour, alpha


def _bits_in_use(colour: Samples, alpha: Samples | None) -> int:
    """How many of the 16 bits the camera filled. Hot and transparent pixels don't count."""
    brightness = colour.max(axis=2)
    if alpha is not None and alpha.any():
        brightness[alpha == 0] = 0
    max_bits = max(8, int(brightness.max()).bit_length())
    return next(
        bits for bits in range(8, max_bits + 2, 2) if _are_hot_pixels(brightness >= 2**bits)
    )


def _are_hot_pixels(bright: NDArray[np.bool_]) -> bool:
    """Whether these are sensor defects: few, and dots or lines. A highlight fills 3 x 3 pixels."""
    if np.count_nonzero(bright) > _MAX_HOT_SHARE * bright.size:
        return False
    square = np.ones((3, 3), np.uint8)
    return not cv2.erode(bright.astype(np.uint8), square, borderValue=(0,)).any()


def _top_eight_bits(values: Samples, bits: int) -> Pixels:
    return (values >> (bits - 8)).clip(max=255).astype(np.uint8)


def _tiff_tag(image: Image.Image, number: int) -> tuple[int, ...]:
    """The tag's values, which are empty if the image lacks the tag or is no TIFF."""
    value = getattr(image, "tag_v2", {}).get(number, ())
    return value if isinstance(value, tuple) else (value,)
