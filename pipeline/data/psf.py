"""Point-spread functions of defocus and shake, in two families. Lengths are in pixels.

Training draws from geometric optics, Gaussians and Bézier curves. Evaluation draws from wave optics
and random walks, so that no model is tested on the very shapes that it learnt.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.signal import fftconvolve

from pipeline.data.camera import Psf

_PUPIL_GRID = 256
_PATH_POINTS = 200


def geometric_defocus(radius: float, rng: np.random.Generator) -> Psf:
    """A disc: slightly oval, with a soft edge, and brighter in the middle or at the rim."""
    stretch, angle = math.exp(rng.normal(0, 0.08)), rng.uniform(0, math.pi)
    softness = 0.5 + radius * rng.uniform(0, 0.4) * rng.random()
    half = math.ceil(radius * max(stretch, 1 / stretch) + 2 * softness)
    y, x = np.ogrid[-half : half + 1, -half : half + 1]
    along, across = (
        x * math.cos(angle) + y * math.sin(angle),
        y * math.cos(angle) - x * math.sin(angle),
    )
    distance = np.hypot(along / stretch, across * stretch)
    edge = 1 - np.tanh(1.5 * (distance - radius) / softness)
    return _normalised(edge * np.exp(rng.normal(0, 0.5) * (distance / radius).clip(max=1) ** 2))


def gaussian(sigma: float, rng: np.random.Generator) -> Psf:
    """Cut off at a random width, as software does. Haze and soft lenses are much like it."""
    half = math.ceil(sigma * rng.uniform(1.2, 2.5))
    profile = np.exp(-0.5 * (np.arange(-half, half + 1) / sigma) ** 2)
    return _normalised(np.outer(profile, profile))


def wave_defocus(radius: float, rng: np.random.Generator) -> Psf:
    """From a pupil function with some astigmatism and spherical aberration.

    `radius` is that of the disc which geometric optics gives for the same defocus.
    """
    aperture = rng.uniform(0.2, 0.35) * _PUPIL_GRID
    y, x = (np.indices((_PUPIL_GRID,) * 2) - _PUPIL_GRID // 2) / aperture
    square, angle = x**2 + y**2, np.arctan2(y, x) + rng.uniform(0, math.pi)
    astigmatism, spherical = rng.uniform(0, 0.12), rng.uniform(-0.12, 0.12)
    shape = square * (1 + astigmatism * np.cos(2 * angle)) + spherical * (square**2 - square)
    waves = radius * aperture / (2 * _PUPIL_GRID) * shape
    field = np.fft.fftshift(np.fft.fft2((square <= 1) * np.exp(2j * np.pi * waves)))
    half, middle = math.ceil(1.4 * radius + 4), _PUPIL_GRID // 2
    window = slice(max(1, middle - half), middle + half + 1)
    return _normalised(np.abs(field[window, window]) ** 2)


def bezier_shake(length: float, rng: np.random.Generator) -> Psf:
    """A cubic Bézier curve, from straight to hooked, along which the camera speeds up or slows."""
    controls = np.linspace(0, 1, 4) + rng.uniform(0, 0.45) * ([1, 1j] @ rng.normal(size=(2, 4)))
    time = np.linspace(0, 1, _PATH_POINTS)[:, None] ** math.exp(rng.normal(0, 0.25))
    order = np.arange(4)
    weights = np.array([1, 3, 3, 1]) * time**order * (1 - time) ** order[::-1]
    return _exposed(weights @ controls * np.exp(2j * np.pi * rng.random()), length)


def random_walk_shake(length: float, rng: np.random.Generator) -> Psf:
    """A hand with inertia: its heading and its speed both drift at random."""
    drift = rng.normal(0, _PATH_POINTS**-0.5, (2, _PATH_POINTS)).cumsum(axis=1)
    heading = rng.uniform(0, 2 * np.pi) + 0.9 * drift[0]
    return _exposed(np.cumsum(np.exp(0.6 * drift[1] + 1j * heading)), length)


def combined(first: Psf, second: Psf) -> Psf:
    """Both blurs, one after the other."""
    return _normalised(fftconvolve(first, second).clip(min=0))


def _exposed(path: NDArray[np.complexfloating], length: float) -> Psf:
    """A path of x + iy, scaled to `length`, on which the camera spends equal time at each point."""
    path = (path - path.mean()) * length / np.abs(np.diff(path)).sum()
    half = math.ceil(np.abs(path).max()) + 1
    grid = np.arange(-half, half + 1)[:, None]
    rows, columns = ((1 - np.abs(grid - axis)).clip(min=0) for axis in (path.imag, path.real))
    return _normalised(rows @ columns.T)


def _normalised(psf: NDArray[np.floating]) -> Psf:
    return np.asarray(psf / psf.sum(), np.float32)
