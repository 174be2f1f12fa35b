"""PSNR of 8-bit images, over all channels and with no border cropped."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from biorestore.images.pixels import Pixels

# The mean squared error that rounding to 8 bits leaves. It caps the PSNR of an untouched image
# at 58.9 dB, because one infinite value would make the mean infinite.
_ROUNDING_ERROR = 1 / 12


def psnr(image: NDArray[np.number], reference: NDArray[np.number]) -> float:
    error = np.square(image.astype(np.float64) - reference.astype(np.float64)).mean()
    return float(10 * np.log10(255**2 / max(error, _ROUNDING_ERROR)))


def mean_psnr(images: Sequence[Pixels], references: Sequence[Pixels]) -> float:
    return float(np.mean([psnr(*pair) for pair in zip(images, references, strict=True)]))


def luma(image: Pixels) -> NDArray[np.float64]:
    """The Y channel of ITU-R BT.601, from 16 to 235, on which most later papers measure PSNR."""
    return np.asarray(16 + image @ np.array([65.481, 128.553, 24.966]) / 255)
