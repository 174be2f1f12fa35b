"""Reads an image in whichever form a program holds it."""

import hashlib
import io
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from biorestore.errors import UnusableImageError, UserError
from biorestore.images.bit_depth import from_sixteen_bits
from biorestore.images.decoding import (
    MAX_FILE_BYTES,
    MAX_PIXELS,
    check_file_bytes,
    check_size,
    from_pillow,
    read_image,
)
from biorestore.images.pixels import ImageData

ImageInput = NDArray[np.generic] | Image.Image | bytes | bytearray | BinaryIO | str | PathLike[str]


def read_input(source: ImageInput, max_pixels: int = MAX_PIXELS) -> tuple[ImageData, str]:
    """Returns the image, and the SHA-256 of its file or, if there is none, of its pixels."""
    if isinstance(source, str | PathLike):
        check_file_bytes(Path(source).stat().st_size)
        source = Path(source).read_bytes()
    if isinstance(source, np.ndarray):
        source = _from_array(source, max_pixels)
    if isinstance(source, Image.Image):
        image = from_pillow(source, max_pixels)
        return image, hashlib.sha256(image.pixels.tobytes()).hexdigest()
    if hasattr(source, "read"):
        check_file_bytes(len(source := source.read(MAX_FILE_BYTES + 1)))
    if not isinstance(source, bytes | bytearray):
        raise UserError(
            f"A {type(source).__name__} is no image: give an array, a Pillow image, a file's bytes "
            "or a path."
        )
    return read_image(io.BytesIO(source), max_pixels), hashlib.sha256(source).hexdigest()


def _from_array(array: NDArray[np.generic], max_pixels: int) -> Image.Image:
    if array.dtype.kind != "u" or array.dtype.itemsize > 2:
        raise UserError(f"The range of {array.dtype} pixels is unknown: give uint8 or uint16.")
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise UserError(
            f"An array of shape {array.shape} is no image: give (height, width) for grey, or "
            "(height, width, 3) for RGB."
        )
    if not array.size:
        raise UnusableImageError("an empty image")
    check_size(array.shape[1], array.shape[0], max_pixels)
    samples = np.atleast_3d(array)
    if array.dtype == np.uint8:
        return Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    samples = samples.astype(np.uint16)
    has_alpha = samples.shape[2] in (2, 4)
    colour, alpha = (samples[..., :-1], samples[..., -1]) if has_alpha else (samples, None)
    return from_sixteen_bits(colour, alpha)
