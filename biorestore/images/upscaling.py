"""Bicubic upscaling of a whole image, into which restored regions are then blended."""

import math
from dataclasses import replace

import numpy as np

from biorestore.images.decoding import MAX_PIXELS
from biorestore.images.pixels import ImageData, Pixels, resize


def limit_scale(image: ImageData, scale: int) -> int:
    """Lowers the scale, if need be, so that the upscaled image stays within `MAX_PIXELS`."""
    height, width = image.pixels.shape[:2]
    return min(scale, math.isqrt(MAX_PIXELS // (height * width)))


def fill_transparent(image: ImageData) -> ImageData:
    """Gives transparent pixels the nearest visible colour, so that filters spread no hidden one."""
    if image.alpha is None or image.alpha.all() or not image.alpha.any():
        return image
    # SciPy takes longer to import than all the rest, and few images need it.
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(image.alpha == 0, return_distances=False, return_indices=True)
    return replace(image, pixels=image.pixels[tuple(nearest)])


def upscale(image: ImageData, factor: int) -> ImageData:
    """Returns a bicubic copy, `factor` times as wide and as high, with its alpha."""

    def upscale_plane(plane: Pixels) -> Pixels:
        return resize(plane, factor * plane.shape[1], factor * plane.shape[0])

    pixels = upscale_plane(image.pixels)
    if image.alpha is None:
        return replace(image, pixels=pixels)
    # Hidden pixels stay: matchers ignore alpha, and a mask may hide the pupil that they look for.
    alpha, visible = upscale_plane(image.alpha), upscale_plane(fill_transparent(image).pixels)
    np.copyto(np.atleast_3d(pixels), np.atleast_3d(visible), where=alpha[..., None] > 0)
    return replace(image, pixels=pixels, alpha=alpha)
