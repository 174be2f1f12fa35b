"""The operators with which segmentation proposes circles and fits them."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Circle, Floats, bilinear_sample

FULL_CIRCLE = np.linspace(0, 2 * np.pi, 48, endpoint=False)
# Lids hide the limbus above and, less often, below: look to the sides.
_RIGHT_ARC = np.radians(np.linspace(-25, 50, 16))
SIDE_ARCS = np.concatenate([_RIGHT_ARC, np.pi - _RIGHT_ARC])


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
    x, y = (grid.ravel() for grid in np.meshgrid(start.x + x_offsets, start.y + y_offsets))
    rings = bilinear_sample(
        image,
        x.astype(np.float32)[:, None, None] + np.outer(radii, np.cos(angles)).astype(np.float32),
        y.astype(np.float32)[:, None, None] + np.outer(radii, np.sin(angles)).astype(np.float32),
    )
    rise = rings[:, 2 * lag :] - rings[:, : -2 * lag]
    unknown = np.isnan(rise)
    rise[unknown] = 0
    # The root favours an edge that goes all the way round over a short, strong one.
    strength = (np.sign(rise) * np.sqrt(np.abs(rise))).mean(axis=2)
    if known_only:
        strength /= (1 - unknown.mean(axis=2)).clip(min=0.4)
    centre, ring = np.unravel_index(strength.argmax(), strength.shape)
    best = Circle(float(x[centre]), float(y[centre]), float(radii[ring + lag]))
    return best, max(0.0, float(strength[centre, ring])) ** 2


def sample_rings(
    image: Floats, centre: Circle, radii: NDArray[np.floating], angles: NDArray[np.floating]
) -> Floats:
    """The image on circles that share a centre, as (radii, angles)."""
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    return bilinear_sample(image, centre.x + x, centre.y + y)


def ring_median(image: Floats, circle: Circle, factor: float) -> float:
    x, y = Circle(circle.x, circle.y, circle.radius * factor).points(FULL_CIRCLE)
    return float(np.median(bilinear_sample(image, x, y)))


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
    return ring * x / distance, ring * y / distance, inside / inside.sum()


def correlate(
    image: cv2.typing.MatLike, kernel: Floats, border: int = cv2.BORDER_CONSTANT
) -> Floats:
    """Filters in strips, since from 130 kernel entries OpenCV uses an FFT, which is slower here."""
    half, rows = len(kernel) // 2, 129 // len(kernel)
    padded = cv2.copyMakeBorder(image, half, half, 0, 0, border)
    total = np.zeros(image.shape, np.float32)
    for top in range(0, len(kernel), rows):
        part = cv2.filter2D(
            padded, -1, kernel[top : top + rows], anchor=(half, 0), borderType=border
        )
        total += part[top : top + len(image)]
    return total


def disc(diameter: int) -> Pixels:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter)), np.uint8)


def gaussian_blur(image: cv2.typing.MatLike, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def rescale(image: Floats, scale: float) -> Floats:
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=method), np.float32)
