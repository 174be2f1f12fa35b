"""Synthetic damage: blur, low resolution, noise, compression, and loss of the iris's texture.

This is the only module that uses albumentations.
"""

import math
from dataclasses import dataclass
from typing import Literal, Self

import albumentations as alb
import cv2
import numpy as np

from biorestore.circles import Iris
from biorestore.images.pixels import Pixels
from pipeline.core.seeds import rng_for

DegradationModel = Literal["paper", "capture"]
_REFERENCE_SIZE = 256
_KERNEL_SIGMAS = 2.6  # The authors truncate the Gaussian to this total width.


@dataclass(frozen=True)
class Degradation:
    """Lengths are pixels of a 256 px crop and scale with the image. Zero turns a step off."""

    motion: float = 0
    sigma: float = 0
    defocus: float = 0
    resolution: float = 1
    noise: float = 0
    jpeg_quality: int = 0
    seed: int = 0

    @classmethod
    def draw(cls, model: DegradationModel, random: np.random.Generator) -> Self:
        """`paper` is the authors' model. `capture` adds a camera's defocus, noise and JPEG."""

        def maybe_uniform(probability: float, low: float, high: float) -> float:
            return random.uniform(low, high) if random.random() < probability else 0

        motion, sigma = maybe_uniform(0.5, 3, 15), maybe_uniform(0.5, 3, 15)
        resolution, seed = random.uniform(0.25, 1), int(random.integers(2**31))
        if model == "paper":
            return cls(motion, sigma, resolution=resolution, seed=seed)
        defocus = 0 if sigma else maybe_uniform(0.4, 2, 10)
        noise, quality = maybe_uniform(0.3, 0.5, 4), round(maybe_uniform(0.3, 50, 95))
        return cls(motion, sigma, defocus, resolution, noise, quality, seed)

    @property
    def blur(self) -> float:
        """The standard deviation of the combined blur kernel along its longest axis, in pixels."""
        truncated_gaussian = 0.67 * self.sigma
        resampling = (1 / self.resolution**2 - 1) / 12
        return math.sqrt(
            self.motion**2 / 12 + truncated_gaussian**2 + self.defocus**2 / 4 + resampling
        )

    def apply(self, image: Pixels, crop_side: int = 0) -> Pixels:
        """If the image is a whole frame, `crop_side` is the side of its iris's crop."""
        scale = (crop_side or image.shape[0]) / _REFERENCE_SIZE
        steps = []
        if (length := _odd(self.motion * scale)) >= 3:
            # By default the kernel is off centre, which shifts the image.
            steps.append(
                alb.MotionBlur((length, length), allow_shifted=False, direction_range=(0, 0), p=1)
            )
        if sigma := self.sigma * scale:
            width = _odd(_KERNEL_SIGMAS * sigma)
            steps.append(alb.GaussianBlur((width, width), (sigma, sigma), p=1))
        if radius := round(self.defocus * scale):
            steps.append(alb.Defocus((radius, radius), p=1))
        if self.resolution < 1:
            cubic = {"downscale": cv2.INTER_CUBIC, "upscale": cv2.INTER_CUBIC}
            steps.append(alb.Downscale((self.resolution, self.resolution), cubic, p=1))
        if deviation := self.noise / 255:
            steps.append(alb.GaussNoise((deviation, deviation), per_channel=False, p=1))
        if quality := self.jpeg_quality:
            steps.append(alb.ImageCompression(quality_range=(quality, quality), p=1))
        for step in steps:
            step.set_random_seed(self.seed)
            image = step(image=image)["image"]
        return image


def probe_degradation(key: str, model: DegradationModel) -> Degradation:
    """Seeded by the image's key, so that every network is tested on the same probes."""
    return Degradation.draw(model, rng_for("probe", key))


def remove_texture(frame: Pixels, iris: Iris) -> Pixels:
    """Returns the frame with the iris filled with its median grey level."""
    y, x = np.indices(frame.shape)
    pupil, limbus = (np.hypot(x - c.x, y - c.y) < c.radius for c in (iris.pupil, iris.limbus))
    return np.where(limbus & ~pupil, np.median(frame[limbus & ~pupil]), frame).astype(np.uint8)


def _odd(length: float) -> int:
    return int(length) // 2 * 2 + 1
