"""Iris normalization: Daugman's rubber-sheet model, with a mask for lids, lashes and glints."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.circles import Iris
from biorestore.images.pixels import Pixels
from biorestore.iris.circle_fitting import edge_strength, median
from biorestore.iris.geometry import Floats, bilinear_sample, crop_iris

RINGS, ANGLES = 32, 256
# Masks are found with the iris at one size, so that the lengths below suit any camera.
_CROP_SIZE, _CROP_RADII = 184, 2.3
_MIN_LID_EDGE = 0.016
# The parabolas that are tried as lids, each a curvature, a height and a tilt, and where.
_LIDS = np.array(
    list(product((0.04, 0.12, 0.2, 0.3), np.arange(0.2, 1.05, 0.025), np.linspace(-0.21, 0.21, 7)))
)
_ACROSS = np.linspace(-0.85, 0.85, 40)
# A lash is this many deviations darker than the iris's median grey, and a glint brighter.
_LASH_DEVIATIONS, _GLINT_DEVIATIONS = 4.0, 4.0
_Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class NormalizedIris:
    """The iris in polar coordinates, and its mask. Both are (RINGS, ANGLES), pupil first."""

    texture: Floats
    visible: _Mask


def normalize(frame: Pixels, iris: Iris) -> NormalizedIris:
    """Maps the iris to polar coordinates, and masks what is hidden or outside the frame."""
    crop, cropped_iris = crop_iris(frame, iris, _CROP_RADII, _CROP_SIZE)
    image = crop.astype(np.float32)
    points = rubber_sheet_points(cropped_iris)
    texture = bilinear_sample(image, *points)
    x, y = rubber_sheet_points(iris)
    visible = (x >= 0) & (x <= frame.shape[1] - 1) & (y >= 0) & (y <= frame.shape[0] - 1)
    edges = _lid_edges(image, cropped_iris)
    for direction in (-1, 1):
        visible &= _inside_lid(edges, cropped_iris, direction, *points)
    return NormalizedIris(texture, visible & ~_lashes_and_glints(texture, visible))


def rubber_sheet_points(iris: Iris) -> NDArray[np.float64]:
    """The x and y, as (2, RINGS, ANGLES), at which the iris is sampled.

    They stop short of the pupil and the limbus, whose edges look the same in every eye.
    """
    angles = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False)
    radial = np.linspace(0.05, 0.9, RINGS)[None, :, None]
    pupil, limbus = iris.pupil.points(angles)[:, None], iris.limbus.points(angles)[:, None]
    return np.asarray(pupil + radial * (limbus - pupil))


def circular_blur(values: NDArray[np.generic], angular_sigma: float, radial_sigma: float) -> Floats:
    """A Gaussian blur of (RINGS, ANGLES, ...) that wraps round the iris. Sigmas are in pixels."""
    padding, kernel_height = round(4 * angular_sigma), 2 * round(4 * radial_sigma) + 1
    wrapped = values.take(np.arange(-padding, ANGLES + padding), axis=1, mode="wrap")
    blurred = cv2.GaussianBlur(
        wrapped.astype(np.float32),
        (2 * padding + 1, kernel_height),
        sigmaX=angular_sigma,
        sigmaY=radial_sigma,
    )
    return np.asarray(blurred, np.float32)[:, padding:-padding]


def local_mean(
    values: NDArray[np.floating], visible: _Mask, angular_sigma: float, radial_sigma: float = 1
) -> Floats:
    """A `circular_blur` that averages only visible pixels. It is 0 where none is near."""
    return next(local_means([values], visible, angular_sigma, radial_sigma))


def local_means(
    planes: Iterable[NDArray[np.floating]],
    visible: _Mask,
    angular_sigma: float,
    radial_sigma: float = 1,
) -> Iterator[Floats]:
    """The `local_mean` of several planes that share a mask."""
    weight = circular_blur(visible, angular_sigma, radial_sigma).clip(min=1e-4)
    return (
        circular_blur(plane * visible, angular_sigma, radial_sigma) / weight for plane in planes
    )


def _lid_edges(image: Floats, iris: Iris) -> Floats:
    """The vertical gradient of log brightness, in which the eyelids stand out."""
    limbus, pupil = iris.limbus, iris.pupil
    smooth = cv2.GaussianBlur(np.log(image + 20), (0, 0), sigmaX=3, sigmaY=1.5)
    edges = cv2.Sobel(smooth, -1, 0, 1, scale=1 / 8)
    # The pupil's and the limbus's own edges would pass for a lid.
    edges[pupil.distances(image.shape) < pupil.radius + 6] = 0
    edges[np.abs(limbus.distances(image.shape) - limbus.radius) < 5] = 0
    return np.asarray(edges, np.float32)


def _inside_lid(
    edges: Floats, iris: Iris, direction: int, x: NDArray[np.float64], y: NDArray[np.float64]
) -> _Mask:
    """Fits a parabola to the upper (-1) or lower (1) lid, and marks the points it leaves open."""
    limbus = iris.limbus

    def lid_y(heights: NDArray[np.float64]) -> NDArray[np.float64]:
        return limbus.y + direction * limbus.radius * heights

    responses = bilinear_sample(
        edges, limbus.x + limbus.radius * _ACROSS, lid_y(_candidate_heights())
    )
    strength = edge_strength(responses) ** 2
    best = int(strength.argmax())
    if strength[best] < _MIN_LID_EDGE:
        return np.ones(x.shape, bool)
    margin = 6 if direction < 0 else 3
    heights = _lid_heights(_LIDS[best], (x - limbus.x) / limbus.radius)
    return np.asarray(direction * (lid_y(heights) - y) > margin)


def _lid_heights(lid: NDArray[np.float64], across: NDArray[np.float64]) -> NDArray[np.float64]:
    """How far a lid lies from the iris's centre line. All lengths are in iris radii."""
    curvature, height, tilt = lid
    return np.asarray(height - curvature * across**2 + tilt * across)


@cache
def _candidate_heights() -> NDArray[np.float64]:
    return _lid_heights(_LIDS.T[..., None], _ACROSS)


def _lashes_and_glints(texture: Floats, visible: _Mask) -> _Mask:
    """Marks the pixels that are far darker or brighter than the visible iris."""
    if not visible.any():
        return visible
    grey = median(texture[visible])
    # 1.4826 turns a median absolute deviation into a standard deviation.
    deviation = max(1.4826 * float(median(np.abs(texture[visible] - grey))), 0.08 * float(grey))
    outliers = (texture < grey - _LASH_DEVIATIONS * deviation) | (
        texture > grey + _GLINT_DEVIATIONS * deviation
    )
    return np.asarray(cv2.dilate(outliers.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0)
