"""Iris normalization: Daugman's rubber-sheet model, with a mask for lids, lashes and glints."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Floats, Iris, bilinear_sample, crop_iris

RINGS, ANGLES = 32, 256
# Masks are found with the iris at one size, so that the lengths below suit any camera.
_SIDE, _RADII = 184, 2.3
_MIN_LID_EDGE = 0.016
_DARK, _BRIGHT = 4.0, 4.0  # Deviations from the iris's grey that mark a lash or a glint.
_Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class NormalizedIris:
    """Both (RINGS, ANGLES), from the pupil outwards."""

    texture: Floats
    visible: _Mask


def normalize(frame: Pixels, iris: Iris) -> NormalizedIris:
    window, inner = crop_iris(frame, iris, _RADII, _SIDE)
    image = window.astype(np.float32)
    points = rubber_sheet_points(inner)
    texture = bilinear_sample(image, *points)
    x, y = rubber_sheet_points(iris)
    visible = (x >= 0) & (x <= frame.shape[1] - 1) & (y >= 0) & (y <= frame.shape[0] - 1)
    edges = _lid_edges(image, inner)
    for direction in (-1, 1):
        visible &= _inside_lid(edges, inner, direction, *points)
    return NormalizedIris(texture, visible & ~_lashes_and_glints(texture, visible))


def rubber_sheet_points(iris: Iris) -> NDArray[np.float64]:
    """(2, RINGS, ANGLES). It stops short of both edges, which are the same in every eye."""
    angles = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False)
    outwards = np.linspace(0.05, 0.9, RINGS)[None, :, None]
    pupil, limbus = iris.pupil.points(angles)[:, None], iris.limbus.points(angles)[:, None]
    return np.asarray(pupil + outwards * (limbus - pupil))


def circular_blur(values: NDArray[np.generic], around: float, outwards: float) -> Floats:
    """A Gaussian blur of (RINGS, ANGLES, ...) that wraps round the iris. Sigmas are in pixels."""
    reach, height = round(4 * around), 2 * round(4 * outwards) + 1
    wrapped = values.take(np.arange(-reach, ANGLES + reach), axis=1, mode="wrap")
    blurred = cv2.GaussianBlur(
        wrapped.astype(np.float32), (2 * reach + 1, height), sigmaX=around, sigmaY=outwards
    )
    return np.asarray(blurred, np.float32)[:, reach:-reach]


def local_mean(
    values: NDArray[np.floating], visible: _Mask, around: float, outwards: float = 1
) -> Floats:
    """`circular_blur` of the visible pixels alone. It is 0 where none is near."""
    total, weight = (circular_blur(a, around, outwards) for a in (values * visible, visible))
    return np.asarray(total / weight.clip(min=1e-4), np.float32)


def _lid_edges(image: Floats, iris: Iris) -> Floats:
    limbus, pupil = iris.limbus, iris.pupil
    smooth = cv2.GaussianBlur(np.log(image + 20), (0, 0), sigmaX=3, sigmaY=1.5)
    edges = cv2.Sobel(smooth, -1, 0, 1, scale=1 / 8)
    rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
    # The pupil's and the limbus's own edges would pass for a lid.
    edges[np.hypot(columns - pupil.x, rows - pupil.y) < pupil.radius + 6] = 0
    edges[np.abs(np.hypot(columns - limbus.x, rows - limbus.y) - limbus.radius) < 5] = 0
    return np.asarray(edges, np.float32)


def _inside_lid(
    edges: Floats, iris: Iris, direction: int, x: NDArray[np.float64], y: NDArray[np.float64]
) -> _Mask:
    """Fits a parabola to the upper (-1) or lower (1) lid; true at the points on the eye's side."""
    limbus = iris.limbus
    heights, bends, tilts = (
        grid.reshape(-1, 1)
        for grid in np.meshgrid(
            np.arange(0.2, 1.05, 0.025), (0.04, 0.12, 0.2, 0.3), np.linspace(-0.21, 0.21, 7)
        )
    )

    def lid(which: int | slice, across: NDArray[np.float64]) -> NDArray[np.float64]:
        height = heights[which] - bends[which] * across**2 + tilts[which] * across
        return np.asarray(limbus.y + direction * limbus.radius * height)

    across = np.linspace(-0.85, 0.85, 40)
    along = bilinear_sample(edges, limbus.x + limbus.radius * across, lid(slice(None), across))
    strength = np.abs((np.sign(along) * np.sqrt(np.abs(along))).mean(axis=1)) ** 2
    best = int(strength.argmax())
    if strength[best] < _MIN_LID_EDGE:
        return np.ones(x.shape, bool)
    margin = 6 if direction < 0 else 3
    return np.asarray(direction * (lid(best, (x - limbus.x) / limbus.radius) - y) > margin)


def _lashes_and_glints(texture: Floats, visible: _Mask) -> _Mask:
    """Pixels far darker or brighter than the visible iris."""
    if not visible.any():
        return visible
    middle = np.median(texture[visible])
    spread = max(1.4826 * np.median(np.abs(texture[visible] - middle)), 0.08 * middle)
    outliers = (texture < middle - _DARK * spread) | (texture > middle + _BRIGHT * spread)
    return np.asarray(cv2.dilate(outliers.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0)
