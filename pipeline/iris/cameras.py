"""The cameras that iris models train on, and the conditions in which they are evaluated.

Lengths are for an iris with a radius of 100 px, and scale with the iris.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from biorestore.circles import Iris
from biorestore.images.pixels import Pixels
from pipeline.core.seeds import rng_for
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

    kind = rng.choice(["mild", "defocus", "shake", "soft", "both"], p=[0.17, 0.4, 0.25, 0.1, 0.08])
    if kind == "mild":
        lens = defocus(0.5, 9)
    elif kind == "defocus":
        lens = defocus(8, 24)
    elif kind == "shake":
        lens = shake(8, 42)
    elif kind == "soft":
        lens = psf.gaussian(scale * rng.uniform(1.5, 13), rng)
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

    name: str
    title: str
    blur: Callable[[float, np.random.Generator], Psf]
    length: tuple[float, float]
    reduction: tuple[float, float] | None = None
    electrons: float = 5000
    jpeg_quality: int = 0
    gamma: float = 2.2

    def capture(self, frame: Pixels, iris: Iris, key: str) -> Pixels:
        """Seeded by the image's key, so that every model is tested on the same probes."""
        rng, scale = rng_for("condition", self.name, key), iris.limbus.radius / _REFERENCE_RADIUS
        lens = self.blur(scale * rng.uniform(*self.length), rng)
        reduction = max(1, scale * rng.uniform(*self.reduction)) if self.reduction else 1
        camera = Camera(lens, self.gamma, reduction, self.electrons, jpeg_quality=self.jpeg_quality)
        return camera.capture(frame, rng)


_WITH_TONE_CURVE = (
    Condition("defocus", "Defocus", psf.wave_defocus, (6, 11)),
    Condition("deep_defocus", "Deep defocus", psf.wave_defocus, (11, 16)),
    Condition("severe_defocus", "Severe defocus", psf.wave_defocus, (16, 22)),
    Condition("shake", "Shake", psf.random_walk_shake, (18, 36)),
    Condition("far", "Far", psf.wave_defocus, (3, 8), (2.8, 3.6), 2000, jpeg_quality=80),
    Condition("dim", "Dim", psf.wave_defocus, (4, 9), electrons=250, jpeg_quality=85),
)
BLURRED_CONDITIONS = (
    *_WITH_TONE_CURVE,
    *(
        replace(one, name=f"{one.name}_linear", title=f"{one.title}, no tone curve", gamma=1)
        for one in _WITH_TONE_CURVE
    ),
)
