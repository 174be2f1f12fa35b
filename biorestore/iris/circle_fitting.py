"""The operators with which segmentation proposes circles and fits them."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.circles import Circle
from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Floats, bilinear_sample

FULL_CIRCLE = np.linspace(0, 2 * np.pi, 48, endpoint=False)
# Lids hide the limbus above and, less often, below: look to the sides.
_RIGHT_ARC = np.radians(np.linspace(-25, 50, 16))
SIDE_ARCS = np.concatenate([_RIGHT_ARC, np.pi - _RIGHT_ARC])
_TINY = np.float32(1e-30)


def integrodifferential(
    image: Floats,
    start: Circle,
    x_offsets: NDArray[np.floating],
    y_offsets: NDArray[np.floating],
    radii: NDArray[np.floating],
    angles: NDArray[np.floating],
    lag: int,
    known_only: bool = False,
) -> tuple[Circle, float]:
    """Daugman's operator: the circle across which the image brightens most, and by how much.

    It tries each radius at each offset from `start`. The rise in brightness is measured from `lag`
    places before a radius in `radii` to as many after it. Pixels that are NaN show no rise, or
    with `known_only`, are left out of a circle's mean.
    """
    x, y = start.x + x_offsets, start.y + y_offsets
    ring_x, ring_y = _ring_offsets(radii, angles).astype(np.float32)
    points = np.empty((2, len(y), len(x), *ring_x.shape), np.float32)
    points[0] = x.astype(np.float32)[:, None, None] + ring_x
    points[1] = y.astype(np.float32)[:, None, None, None] + ring_y
    rings = bilinear_sample(image, *points.reshape(2, -1, ring_x.size)).reshape(points.shape[1:])
    rise = rings[:, :, 2 * lag :] - rings[:, :, : -2 * lag]
    known = _mean(np.isfinite(rise).astype(np.float32)).clip(min=0.4) if known_only else 1
    cv2.patchNaNs(rise.reshape(-1, len(angles)), 0)
    strength = edge_strength(rise) / known
    row, column, ring = np.unravel_index(strength.argmax(), strength.shape)
    best = Circle(float(x[column]), float(y[row]), float(radii[ring + lag]))
    return best, max(0.0, float(strength[row, column, ring])) ** 2


def edge_strength(rise: Floats) -> Floats:
    """The mean signed root, along the last axis, of the rise in brightness across a curve.

    The root favours an edge that goes all the way along the curve over a short, strong one.
    """
    signed_roots: Floats = np.divide(rise, np.sqrt(np.abs(rise) + _TINY))
    return _mean(signed_roots)


def median(values: Floats) -> Floats:
    """Along the last axis. On a few values it is several times as quick as `np.median`."""
    ordered, count = np.sort(values), values.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2


def sample_rings(
    image: Floats, centre: Circle, radii: NDArray[np.floating], angles: NDArray[np.floating]
) -> Floats:
    """The image on circles that share a centre, as (radii, angles)."""
    x, y = _ring_offsets(radii, angles)
    return bilinear_sample(image, centre.x + x, centre.y + y)


def ring_median(
    image: Floats, circle: Circle, factor: float, angles: NDArray[np.floating] = FULL_CIRCLE
) -> float:
    x, y = Circle(circle.x, circle.y, circle.radius * factor).points(angles)
    return float(median(bilinear_sample(image, x, y)))


@cache
def ring_templates(radius: float, sides_only: bool = False) -> tuple[Floats, Floats, Floats]:
    """A ring of outward unit vectors, as its x and y parts, and the disc inside it."""
    half = int(radius + 1.5)
    y, x = np.mgrid[-half : half + 1, -half : half + 1].astype(np.float32)
    distance = np.hypot(x, y) + 1e-6
    ring = (1 - np.abs(distance - radius)).clip(min=0)
    if sides_only:
        ring *= (y > -0.5 * distance) & (y < 0.9 * distance)
    ring /= ring.sum()
    inside = (distance < radius - 1).astype(np.float32)
    return _trim(ring * x / distance), _trim(ring * y / distance), _trim(inside / inside.sum())


def correlate(
    image: cv2.typing.MatLike, kernel: Floats, border: int = cv2.BORDER_CONSTANT
) -> Floats:
    """Filters in strips, since from 130 kernel entries OpenCV uses an FFT, which is slower here."""
    half, rows = len(kernel) // 2, 129 // len(kernel)
    if rows >= len(kernel):
        return np.asarray(cv2.filter2D(image, -1, kernel, borderType=border), np.float32)
    padded = cv2.copyMakeBorder(image, half, half, 0, 0, border)
    total = np.zeros(image.shape, np.float32)
    for top in range(int(kernel.any(axis=1).argmax()), len(kernel), rows):
        strip, band = kernel[top : top + rows], padded[top : top + len(image) + rows - 1]
        total += cv2.filter2D(band, -1, strip, anchor=(half, 0), borderType=border)[: len(image)]
    return total


def disc(diameter: int) -> Pixels:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter)), np.uint8)


def gaussian_blur(image: cv2.typing.MatLike, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def rescale(image: Floats, scale: float) -> Floats:
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=method), np.float32)


def _ring_offsets(
    radii: NDArray[np.floating], angles: NDArray[np.floating]
) -> NDArray[np.floating]:
    """The x and y, as (2, radii, angles), of circles around the origin."""
    return radii[:, None] * np.array([[np.cos(angles)], [np.sin(angles)]])


def _trim(kernel: Floats) -> Floats:
    """The smallest square about a kernel's centre that holds all its weights."""
    half = len(kernel) // 2
    reach = np.abs(np.argwhere(kernel) - half).max()
    middle = slice(half - reach, half + reach + 1)
    return kernel[middle, middle].copy()


def _mean(values: Floats) -> Floats:
    """Along the last axis, which is too short for `np.mean` to be quick."""
    return np.asarray(np.einsum("...i->...", values) / values.shape[-1])
