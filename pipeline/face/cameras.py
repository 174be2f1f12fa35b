"""The cameras that face models train on, and the conditions in which they are evaluated.

A face's `side` is that of its window in the small image. Lens blur is in that image's pixels too.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from biorestore.face.alignment import FACE_SIZE, MIN_SIDE
from biorestore.images.pixels import Pixels, resize
from pipeline.core.seeds import rng_for
from pipeline.data import psf
from pipeline.data.camera import JPEG_BLOCK, Camera, compress

_GREY, _GREEN = (1.0, 1.0, 1.0), (0.0, 1.0, 0.0)


@dataclass(frozen=True)
class SoftwareReduction:
    """A sharp photograph made smaller by a program, as a thumbnail is. It has no noise."""

    reduction: int
    resampling: Image.Resampling = Image.Resampling.BICUBIC
    jpeg_quality: int = 0

    def capture(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        size = image.shape[1] // self.reduction, image.shape[0] // self.reduction
        small = np.array(Image.fromarray(image).resize(size, self.resampling))
        return compress(small, self.jpeg_quality, _block_offset(rng))


@dataclass(frozen=True)
class Shot:
    """How one face is recorded. The camera takes a scene that is `scale` times as large as `side`.

    A monochrome camera has a `tint`: the colour in which it shows white.
    """

    side: int
    scale: int
    camera: Camera | SoftwareReduction
    tint: tuple[float, ...] | None = None

    def coloured(self, face: Pixels) -> Pixels:
        """The face in the camera's colours, which a restorer must keep."""
        return face if self.tint is None else self._tinted(_grey(face))

    def record(self, scene: Pixels, rng: np.random.Generator) -> Pixels:
        """A scene in its true colours, `scale` times smaller."""
        if self.tint is None:
            return self.camera.capture(scene, rng)
        return self._tinted(self.camera.capture(_grey(scene), rng))

    def capture(self, face: Pixels, rng: np.random.Generator) -> Pixels:
        """The whole aligned face, `side` pixels wide."""
        return self.record(resize(face, self.scale * self.side), rng)

    def _tinted(self, grey: Pixels) -> Pixels:
        return np.asarray(grey[..., None] * np.array(self.tint), np.uint8)


def training_shot(scale: int, rng: np.random.Generator) -> Shot:
    """Any of a wide range of cameras and distances, most often near the model's own size."""

    def spread(low: float, high: float) -> float:
        """Evenly on a logarithmic scale."""
        return float(low * (high / low) ** rng.random())

    usual = FACE_SIZE // scale
    low, high = (0.7 * usual, 1.5 * usual) if rng.random() < 0.7 else (MIN_SIDE, FACE_SIZE)
    side = max(MIN_SIDE, int(spread(low, high)))
    tints = None, _GREY, _GREEN, tuple(rng.uniform(0.5, 1, 3))
    tint = tints[rng.choice(len(tints), p=[0.9, 0.06, 0.02, 0.02])]
    quality = int(rng.integers(35, 96)) if rng.random() < 0.85 else 0
    if rng.random() < 0.15:
        resampling = Image.Resampling(int(rng.integers(len(Image.Resampling))))
        return Shot(side, scale, SoftwareReduction(scale, resampling, quality), tint)
    lens = psf.geometric_defocus(scale * rng.uniform(0.3, 1.5), rng)
    if rng.random() < 0.1:
        lens = psf.combined(lens, psf.bezier_shake(scale * rng.uniform(0.5, 2.5), rng))
    camera = Camera(
        lens,
        gamma=rng.uniform(1.8, 2.4),
        reduction=scale,
        electrons=spread(400, 10_000),
        sharpening=rng.uniform(0.1, 1.2) if rng.random() < 0.8 else 0,
        sharpening_sigma=rng.uniform(0.6, 1.4),
        jpeg_quality=quality,
        jpeg_offset=_block_offset(rng),
    )
    return Shot(side, scale, camera, tint)


@dataclass(frozen=True)
class Condition:
    """One kind of small face, and the scale of the model that is given it.

    With a `jpeg_quality`, the face comes from a door camera. Its lens is Gaussian, which no
    training camera's is. Without one, it is the paper's clean reduction.
    """

    name: str
    title: str
    scale: int
    side: int
    jpeg_quality: int = 0
    electrons: float = 1500
    tint: tuple[float, ...] | None = None

    def capture(self, face: Pixels, key: str) -> tuple[Pixels, Pixels]:
        """The small face, and the sharp one in its colours. Every model gets the same, by `key`."""
        rng, reduction = rng_for("condition", self.name, key), FACE_SIZE // self.side
        camera: Camera | SoftwareReduction = SoftwareReduction(reduction)
        if self.jpeg_quality:
            profile = cv2.getGaussianKernel(4 * reduction + 1, reduction * rng.uniform(0.3, 0.6))
            camera = Camera(
                np.outer(profile, profile).astype(np.float32),
                reduction=reduction,
                electrons=self.electrons,
                sharpening=rng.uniform(0.3, 0.8),
                sharpening_sigma=1,
                jpeg_quality=self.jpeg_quality,
                jpeg_offset=_block_offset(rng),
            )
        shot = Shot(self.side, reduction, camera, self.tint)
        return shot.capture(face, rng), shot.coloured(face)


CONDITIONS = (
    Condition("clean_32", "32 px, clean", 4, 32),
    Condition("jpeg_75_32", "32 px, JPEG 75", 4, 32, 75),
    Condition("jpeg_50_32", "32 px, JPEG 50", 4, 32, 50),
    Condition("night_32", "32 px, night", 4, 32, 75, electrons=400, tint=_GREY),
    Condition("jpeg_75_64", "64 px, JPEG 75", 4, 64, 75),
    Condition("clean_16", "16 px, clean, 8x", 8, 16),
    Condition("jpeg_85_16", "16 px, JPEG 85, 8x", 8, 16, 85),
)


def _grey(face: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(face, cv2.COLOR_RGB2GRAY), np.uint8)


def _block_offset(rng: np.random.Generator) -> tuple[int, int]:
    rows, columns = rng.integers(JPEG_BLOCK, size=2)
    return int(rows), int(columns)
