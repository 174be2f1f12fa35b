"""PSNR of 8-bit images, over all channels, with no border cut."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from biorestore.images.pixels import Pixels

# The error that rounding to 8 bits leaves. It caps the PSNR of an untouched image at 58.9 dB,
# where infinity would swallow the mean.
_ROUNDING_ERROR = 1 / 12


def psnr(image: NDArray[np.number], reference: NDArray[np.number]) -> float:
    error = np.square(image.astype(np.float64) - reference.astype(np.float64)).mean()
    return float(10 * np.log10(255**2 / max(error, _ROUNDING_ERROR)))


def mean_psnr(images: Sequence[Pixels], references: Sequence[Pixels]) -> float:
    return float(np.mean([psnr(*pair) for pair in zip(images, references, strict=True)]))


def luma(image: Pixels) -> NDArray[np.float64]:
    """Y of ITU-R BT.601, from 16 to 235, on which later papers measure."""
    return np.asarray(16 + image @ np.array([65.481, 128.553, 24.966]) / 255)
