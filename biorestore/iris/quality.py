"""Iris image quality: how much of the iris shows, and how much texture it holds apart from noise.

The pixels are split like a chessboard into two images of the same iris. What the two share is
texture, and what differs is noise, which a plain measure of sharpness would count as detail.
"""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from biorestore.circles import Iris
from biorestore.images.pixels import Pixels
from biorestore.iris.circle_fitting import median
from biorestore.iris.geometry import Floats, bilinear_sample, crop_box
from biorestore.iris.normalization import local_means, normalize, rubber_sheet_points

# Each band lies between two Gaussian blurs, whose sigmas are in columns of the normalized iris.
_FINE, _MIDDLE, _COARSE = (1.5, 3), (3, 6), (6, 12)
# Manifests, ledgers and `iris_crop.min_sharpness` hold `focus` on this scale.
_SHARPNESS_PER_FOCUS = 0.8


@dataclass(frozen=True)
class Quality:
    """The quality of one capture.

    `visible`, `brightness`, `texture` and `focus` are measured on the normalized iris, so they can
    be compared across cameras.
    """

    radius: float  # The iris's radius, in pixels of the frame.
    dilation: float  # Pupil radius over iris radius.
    visible: float = 0  # The share of the iris that nothing hides.
    brightness: float = 0  # The iris's median grey level.
    texture: float = 0  # Contrast at the scale that matchers read, in %, less twice the noise.
    focus: float = 0  # Fine texture over coarse: about 1 in focus, and 0.2 badly blurred.

    @property
    def is_in_focus(self) -> bool:
        """Whether it has the focus that 99% of clean captures reach."""
        return self.focus >= 0.5

    def as_numbers(self) -> dict[str, float]:
        """The `quality` that manifests and ledgers store for a capture."""
        return {
            "radius": self.radius,
            "visible": self.visible,
            "sharpness": _SHARPNESS_PER_FOCUS * self.focus,
            "texture": self.texture,
            "dilation": self.dilation,
            "brightness": self.brightness,
        }


@dataclass(frozen=True)
class QualityLimits:
    """The limits by which a model leaves a frame unchanged, set on validation people."""

    window_radii: float  # The side of the crops that the model trained on, in iris radii.
    min_visible: float  # Below this or `min_texture`, restoring loses more than it gains.
    min_texture: float
    min_fine_texture: float  # For an iris that seems in focus, since compressed noise does too.
    good_focus: float  # With this and `good_texture`, a capture is as good as a clean one.
    good_texture: float

    @classmethod
    def none(cls, window_radii: float) -> Self:
        """Limits under which every frame is restored."""
        return cls(window_radii, 0, -math.inf, -math.inf, math.inf, math.inf)


def measure_quality(frame: Pixels, iris: Iris) -> Quality:
    radius, normalized = iris.limbus.radius, normalize(frame, iris)
    dilation, visible = iris.pupil.radius / radius, normalized.visible
    if not visible.any():
        return Quality(radius, dilation)
    halves = _chessboard_halves(frame, iris)
    smoothed = {
        sigma: np.array([mean[visible] for mean in local_means(halves, visible, sigma)])
        for sigma in {*_FINE, *_MIDDLE, *_COARSE}
    }

    def band_contrast(narrow_sigma: float, wide_sigma: float) -> tuple[float, float]:
        """The contrast in one band, and the contrast of its noise, both in per cent."""
        black, white = smoothed[narrow_sigma] - smoothed[wide_sigma]
        return 50 * float(median(abs(black + white))), 50 * float(median(abs(black - white)))

    contrast, noise = band_contrast(*_MIDDLE)
    fine, coarse = (
        math.sqrt(max(total**2 - noise**2, 0))
        for total, noise in (band_contrast(*_FINE), band_contrast(*_COARSE))
    )
    return Quality(
        radius,
        dilation,
        visible=float(visible.mean()),
        brightness=float(median(normalized.texture[visible])),
        texture=contrast - 2 * noise,
        focus=fine / max(coarse, 0.1),
    )


def _chessboard_halves(frame: Pixels, iris: Iris) -> list[Floats]:
    """Two normalized irises of log brightness, which share no pixel of the frame."""
    box = crop_box(iris, 2.3).clipped_to(frame)
    crop = frame[box.slices].astype(np.float32)
    points = rubber_sheet_points(iris.moved(-box.left, -box.top))
    odd_rows, odd_columns = (np.arange(length) % 2 == 1 for length in crop.shape)
    black = (odd_rows[:, None] ^ odd_columns).astype(np.float32)
    sigma = max(0.6, iris.limbus.radius / 110)
    halves = []
    for squares in (black, 1 - black):
        total, count = (
            cv2.GaussianBlur(plane, (0, 0), sigma) for plane in (crop * squares, squares)
        )
        halves.append(np.log(bilinear_sample(total / count, *points) + 10))
    return halves
