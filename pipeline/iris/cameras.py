"""The cameras that iris models train on, and the conditions in which they are evaluated.

Lengths are for an iris with a radius of 100 px, and scale with the iris.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.data import psf
from pipeline.data.camera import Camera, Psf

_REFERENCE_RADIUS = 100
_SMALLEST_RADIUS = 24  # Of a distant iris, in pixels. `restore` refuses smaller ones.


def training_camera(iris_radius: float, rng: np.random.Generator) -> Camera:
    """Any of a wide range of cameras, at a bad moment or now and then a good one."""
    scale = iris_radius / _REFERENCE_RADIUS

    def defocus(low: float, high: float) -> Psf:
        return psf.geometric_defocus(scale * rng.uniform(low, high), rng)

    def shake(low: float, high: float) -> Psf:
        return psf.bezier_shake(scale * rng.uniform(low, high), rng)

    def sometimes(chance: float, low: float, high: float, otherwise: float) -> float:
        """Evenly spread on a logarithmic scale."""
        return low * (high / low) ** rng.random() if rng.random() < chance else otherwise

    kind = rng.choice(["mild", "defocus", "shake", "both"], p=[0.2, 0.4, 0.3, 0.1])
    if kind == "mild":
        lens = defocus(0.5, 9)
    elif kind == "defocus":
        lens = defocus(8, 24)
    elif kind == "shake":
        lens = shake(8, 42)
    else:
        lens = psf.combined(defocus(2, 12), shake(6, 30))
    poor = 0.55 if kind == "mild" else 0.15  # Severe blur in poor light leaves nothing to learn.
    return Camera(
        lens,
        gamma=1 if rng.random() < 0.35 else rng.uniform(1.6, 2.4),
        reduction=sometimes(poor, 1, max(1, iris_radius / _SMALLEST_RADIUS), otherwise=1),
        electrons=sometimes(poor, 120, 2000, otherwise=2000 * 10 ** rng.random()),
        sharpening=sometimes(0.2, 0.2, 1.5, otherwise=0),
        jpeg_quality=math.floor(sometimes(poor + 0.1, 55, 96, otherwise=0)),
        highlights=sometimes(0.3, 1, 10, otherwise=1),
    )


@dataclass(frozen=True)
class Condition:
    """One way in which a capture goes wrong. Each range is drawn from evenly."""

    title: str
    blur: Callable[[float, np.random.Generator], Psf] | None = None
    length: tuple[float, float] = (0, 0)
    reduction: tuple[float, float] = (1, 1)
    electrons: float = 5000
    jpeg_quality: int = 0

    def camera(self, iris_radius: float, gamma: float, rng: np.random.Generator) -> Camera:
        scale = iris_radius / _REFERENCE_RADIUS
        lens = self.blur(scale * rng.uniform(*self.length), rng) if self.blur else None
        reduction = max(1, scale * rng.uniform(*self.reduction)) if self.reduction[0] > 1 else 1
        return Camera(lens, gamma, reduction, self.electrons, jpeg_quality=self.jpeg_quality)


CONDITIONS = {
    "defocus": Condition("Defocus", psf.wave_defocus, (6, 11)),
    "deep_defocus": Condition("Deep defocus", psf.wave_defocus, (11, 16)),
    "severe_defocus": Condition("Severe defocus", psf.wave_defocus, (16, 22)),
    "shake": Condition("Shake", psf.random_walk_shake, (18, 36)),
    "far": Condition("Far", psf.wave_defocus, (3, 8), (2.8, 3.6), 2000, 80),
    "dim": Condition("Dim", psf.wave_defocus, (4, 9), electrons=250, jpeg_quality=85),
}
GAMMAS = {"tone_curve": 2.2, "linear": 1.0}
