"""How much of an iris's own pattern an image holds, apart from its noise.

The pixels are split like a chessboard into two images of the same iris. What the two share is
pattern, and what differs is noise, which a plain measure of sharpness would count as detail.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from pipeline.data.images import Pixels
from pipeline.iris.geometry import Floats, Iris, sample, square_around
from pipeline.iris.unwrap import sheet_points, unwrap

# Each band lies between two Gaussian blurs round the iris, in columns of the rubber sheet.
_FINE, _MIDDLE, _COARSE = (1.5, 3), (3, 6), (6, 12)
_WRAP = 48


@dataclass(frozen=True)
class Pattern:
    visible: float  # The share of the iris that nothing hides.
    texture: float  # Contrast at the scale that matchers read, in per cent, less twice the noise.
    focus: float  # Fine pattern over coarse: about 1 in focus, and 0.2 badly blurred.

    @property
    def is_fine(self) -> bool:
        """True of 99% of clean captures."""
        return self.focus >= 0.5


def measure_pattern(frame: Pixels, iris: Iris) -> Pattern:
    visible = unwrap(frame, iris).visible
    if not visible.any():
        return Pattern(0, 0, 0)
    halves, weight = _halves(frame, iris), visible.astype(np.float32)

    def band(narrow: float, wide: float) -> tuple[float, float]:
        """The contrast of the whole, and of its noise."""
        one, other = (
            (_around(half, weight, narrow) - _around(half, weight, wide))[visible]
            for half in halves
        )
        return 50 * float(np.median(abs(one + other))), 50 * float(np.median(abs(one - other)))

    contrast, noise = band(*_MIDDLE)
    fine, coarse = (
        math.sqrt(max(whole**2 - part**2, 0)) for whole, part in (band(*_FINE), band(*_COARSE))
    )
    return Pattern(float(visible.mean()), contrast - 2 * noise, fine / max(coarse, 0.1))


def _halves(frame: Pixels, iris: Iris) -> list[Floats]:
    """Two rubber sheets of log brightness, with no pixel of the frame in common."""
    box = square_around(iris, 2.3).inside(frame)
    window = frame[box.slices].astype(np.float32)
    points = sheet_points(iris.moved(-box.left, -box.top))
    black = (np.indices(window.shape).sum(axis=0) % 2).astype(np.float32)
    sigma = max(0.6, iris.limbus.radius / 110)
    sheets = []
    for squares in (black, 1 - black):
        total, count = (cv2.GaussianBlur(a, (0, 0), sigma) for a in (window * squares, squares))
        sheets.append(np.log(sample(total / count, *points) + 10))
    return sheets


def _around(sheet: Floats, weight: Floats, sigma: float) -> Floats:
    """A local mean of the visible pixels, which wraps round the iris."""
    total, count = (
        cv2.GaussianBlur(np.pad(a, ((0, 0), (_WRAP, _WRAP)), "wrap"), (0, 0), sigma, sigmaY=1)
        for a in (sheet * weight, weight)
    )
    return np.asarray(total / (count + 1e-6), np.float32)[:, _WRAP:-_WRAP]
