"""From more than 8 bits a sample to 8, where Pillow would clip, wrap or drop the low byte."""

from typing import BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels

Samples = NDArray[np.integer]
_MAX_HOT_SHARE = 0.01
_CODESTREAM = b"\xff\x4f\xff\x51"  # JPEG 2000's first two markers.
_PRECISION_AT = 42  # From there to the first component's bits, less one.
_UNSUPPORTED = "16-bit samples in a layout that biorestore can't read"


def full_scale(image: ImageFile.ImageFile, file: BinaryIO) -> int:
    """The largest sample that the file could hold. It must be asked before the image is loaded."""
    layout = image.tile[0][3] if image.tile else None
    if image.format == "PNG":
        bits = {"L;2": 2, "L;4": 4}.get(str(layout), 16 if ";16" in str(layout) else 8)
    elif image.format == "TIFF":
        bits = max(_tag(image, ExifTags.Base.BitsPerSample) or [1])
    elif image.format == "JPEG2000":
        file.seek(0)
        data = file.read()
        bits = (data[data.index(_CODESTREAM) + _PRECISION_AT] & 127) + 1
    elif image.format == "PPM" and image.mode == "RGB" and isinstance(layout, tuple):
        return max(255, layout[-1])
    else:
        bits = 8
    return 2**bits - 1


def to_eight_bits(image: Image.Image, file: BinaryIO, scale: int) -> Image.Image:
    """Takes a loaded image, and its `full_scale`."""
    if image.mode.startswith("I"):
        colour, alpha = np.atleast_3d(np.asarray(image)).clip(min=0), None
    elif scale > 255 and image.mode != "CMYK":
        colour, alpha = _deep_channels(image, file, scale)
    else:
        if image.mode == "L" and scale < 255 and "transparency" in image.info:
            # Pillow stretches 2 or 4 bits to 8, but not the colour key.
            image.info["transparency"] = (image.info["transparency"] & scale) * (255 // scale)
        return image
    if (key := image.info.get("transparency")) is not None:
        alpha = (colour != key).any(axis=2) * np.uint16(65535)
    bits = _bits_in_use(colour, alpha)
    planes = [_shifted(plane, bits) for plane in np.moveaxis(colour, 2, 0)]
    if _tag(image, ExifTags.Base.PhotometricInterpretation) == (0,):  # White is zero.
        planes = [255 - plane for plane in planes]
    if alpha is not None:
        planes.append(_shifted(alpha, 16 if int(alpha.max()) >> bits else bits))
    result = Image.fromarray(np.dstack(planes) if len(planes) > 1 else planes[0])
    result.info = {name: value for name, value in image.info.items() if name != "transparency"}
    return result


def _deep_channels(
    image: Image.Image, file: BinaryIO, scale: int
) -> tuple[Samples, Samples | None]:
    """Colour and alpha, through OpenCV, stretched to 16 bits as Pillow stretches grey."""
    file.seek(0)
    decoded = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    in_planes = _tag(image, ExifTags.Base.PlanarConfiguration) == (2,)  # Both libraries misread it.
    if decoded is None or decoded.dtype != np.uint16 or in_planes:
        raise UnusableImageError(_UNSUPPORTED)
    values: Samples = np.atleast_3d(decoded)
    if scale < 65535:
        values = values.astype(np.uint32) * 65536 // (scale + 1)
    file.seek(25)
    grey_with_alpha = image.format == "PNG" and file.read(1) == b"\4"  # Both call it RGBA.
    colour = values[..., :1] if grey_with_alpha else values[..., 2::-1]
    alpha = values[..., 3] if image.mode == "RGBA" else None
    if alpha is not None and _tag(image, ExifTags.Base.ExtraSamples) == (1,):  # Premultiplied.
        colour = (colour.astype(np.uint32) * 65535 // alpha[..., None].clip(min=1)).clip(max=65535)
    return colour, alpha


def _bits_in_use(colour: Samples, alpha: Samples | None) -> int:
    """Cameras fill 8, 10, 12 or 14 of the 16 bits. Hot and hidden pixels don't count."""
    brightness = colour.max(axis=2)
    if alpha is not None and alpha.any():
        brightness[alpha == 0] = 0
    most = max(8, int(brightness.max()).bit_length())
    return next(bits for bits in range(8, most + 2, 2) if _are_hot(brightness >= 2**bits))


def _are_hot(bright: NDArray[np.bool_]) -> bool:
    """A sensor's defects are few, and are dots or lines. A highlight fills 3 x 3 pixels."""
    if np.count_nonzero(bright) > _MAX_HOT_SHARE * bright.size:
        return False
    square = np.ones((3, 3), np.uint8)
    return not cv2.erode(bright.astype(np.uint8), square, borderValue=(0,)).any()


def _shifted(values: Samples, bits: int) -> Pixels:
    return (values >> (bits - 8)).clip(max=255).astype(np.uint8)


def _tag(image: Image.Image, number: int) -> tuple[int, ...]:
    """A TIFF's tag, and nothing for any other format."""
    value = getattr(image, "tag_v2", {}).get(number, ())
    return value if isinstance(value, tuple) else (value,)
