"""Gives a restored iris the spectrum of a sharp one.

A network that minimises its error weakens the fine texture of which it is unsure. What is left has
few independent parts, so different eyes match by chance more often. Amplifying that texture again
adds no information, but it lets a matcher read all that there is.
"""

from itertools import pairwise

import cv2
import numpy as np

from biorestore.circles import Iris
from biorestore.images.pixels import Pixels
from biorestore.iris.circle_fitting import median
from biorestore.iris.geometry import Floats, bilinear_sample
from biorestore.iris.normalization import local_means, normalize, rubber_sheet_points

_SIGMAS = (0.01, 0.02, 0.04, 0.08, 0.16)  # In iris radii. An octave lies between each two.
# Each finer octave's contrast over the coarsest one's: medians of IIT Delhi's validation people.
_SHARP_CONTRASTS = (1.4, 1.5, 1.3)
_MAX_CONTRAST = 0.018  # Of the coarsest, over the grey level. More comes from lids and lashes.
_MAX_GAIN = 12
_EDGE_CONTRAST = 8  # Times the texture's. An edge this strong gets half the gain, to avoid a halo.
_MIDDLE_RINGS = slice(5, -4)  # Clear of the pupil's edge and the limbus.


def equalize_texture(crop: Pixels, iris: Iris) -> Pixels:
    """Amplifies the iris's finer octaves where they are too weak. It never weakens one."""
    normalized = normalize(crop, iris)
    visible = normalized.visible
    if not visible[_MIDDLE_RINGS].any():
        return crop
    image, radius, points = crop.astype(np.float32), iris.limbus.radius, rubber_sheet_points(iris)

    def blur(plane: Floats, sigma: float) -> Floats:
        return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma * radius), np.float32)

    def contrast(texture: Floats) -> float:
        return max(float(median(np.abs(texture[_MIDDLE_RINGS][visible[_MIDDLE_RINGS]]))), 1e-3)

    octaves = [a - b for a, b in pairwise(blur(image, sigma) for sigma in _SIGMAS)]
    sheets = [bilinear_sample(octave, *points) for octave in octaves]
    means = local_means(sheets, visible, angular_sigma=16)
    *finer, coarsest = (contrast(sheet - mean) for sheet, mean in zip(sheets, means, strict=True))
    grey = float(median(normalized.texture[visible]))
    reference, added = min(coarsest, _MAX_CONTRAST * grey), np.zeros_like(image)
    for octave, present, sharp in zip(octaves[:-1], finer, _SHARP_CONTRASTS, strict=True):
        gain = min(max(sharp * reference / present, 1), _MAX_GAIN)
        edges = blur(octave**2, 0.04) / (_EDGE_CONTRAST * present) ** 2
        added += (gain - 1) * octave / (1 + edges)
    return np.asarray((image + added * _annulus(crop, iris)).round().clip(0, 255), np.uint8)


def _annulus(crop: Pixels, iris: Iris) -> Floats:
    """1 in the iris, fading to 0 at the pupil's edge and the limbus."""
    past_pupil, past_limbus = (
        circle.distances(crop.shape) - circle.radius for circle in (iris.pupil, iris.limbus)
    )
    depth = np.minimum(past_pupil, -past_limbus) / iris.limbus.radius
    return np.asarray((depth / 0.03).clip(0, 1), np.float32)
