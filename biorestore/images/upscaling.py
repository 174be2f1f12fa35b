"""Bicubic upscaling of a whole image, into which restored regions are then blended."""

import math
from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from biorestore.images.decoding import MAX_PIXELS
from biorestore.images.pixels import ImageData, Pixels, resize


def limit_scale(picture: ImageData, wanted: int) -> int:
    """An output is never larger than an input may be."""
    height, width = picture.pixels.shape[:2]
    return min(wanted, math.isqrt(MAX_PIXELS // (height * width)))


def fill_transparent(picture: ImageData) -> ImageData:
    """Each transparent pixel takes the nearest visible one's colour, since filters spread it."""
    if picture.alpha is None or picture.alpha.all() or not picture.alpha.any():
        return picture
    nearest = distance_transform_edt(
        picture.alpha == 0, return_distances=False, return_indices=True
    )
    return replace(picture, pixels=picture.pixels[tuple(nearest)])


def upscale(picture: ImageData, factor: int) -> ImageData:
    """A bicubic copy, into which restored parts are then blended."""

    def larger(plane: Pixels) -> Pixels:
        return resize(plane, factor * plane.shape[1], factor * plane.shape[0])

    pixels = larger(picture.pixels)
    if picture.alpha is None:
        return replace(picture, pixels=pixels)
    # Hidden pixels stay: matchers ignore alpha, and a mask may hide the pupil that they look for.
    alpha, visible = larger(picture.alpha), larger(fill_transparent(picture).pixels)
    np.copyto(np.atleast_3d(pixels), np.atleast_3d(visible), where=alpha[..., None] > 0)
    return replace(picture, pixels=pixels, alpha=alpha)
