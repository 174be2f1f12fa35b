"""Iris codes and their masked Hamming distance. No network is trained on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from pipeline.data.images import Pixels, UnusableImageError
from pipeline.iris.locate import locate
from pipeline.iris.pairwise import FAILED, tabulate, turned_products
from pipeline.iris.unwrap import ANGLES, UnwrappedIris, unwrap

# A false-accept rate of 0.001 on IIT Delhi's validation people: for where no other is calibrated.
THRESHOLD = 0.378
CLEAR = 0.28  # Far below any distance seen between different eyes, blurred ones too.
_WAVELENGTHS = (12, 24)  # Of the log-Gabor filters, in columns of the sheet.
_BANDWIDTH = 0.5
_FRAGILE = 0.2  # The share of bits, those nearest to zero, that is masked.
_MAX_SHIFT = 6  # Columns of the code, 2.8 degrees each.
_TYPICAL_OVERLAP, _MIN_OVERLAP = 0.45, 0.04


@dataclass(frozen=True)
class IrisCode:
    """(rows, columns) of +1 and -1, and 0 where a bit is masked. Columns run round the iris."""

    bits: NDArray[np.int8]


def encode(iris: UnwrappedIris) -> IrisCode:
    weight = iris.visible.astype(np.float32)
    texture = np.log(iris.texture + 10)
    # Hidden pixels become the local mean, so that their edges don't ring through the filters.
    detail = (texture - _around(texture * weight) / (_around(weight) + 1e-4)) * weight
    bands = cv2.GaussianBlur(detail, (1, 5), 1.0)[::2]
    spectrum = np.fft.fft(bands, axis=1)
    frequency = np.fft.fftfreq(ANGLES).clip(min=1e-9)
    visible = iris.visible[::2, ::2]
    planes = []
    for wavelength in _WAVELENGTHS:
        gain = np.exp(-(np.log(frequency * wavelength) ** 2) / (2 * np.log(_BANDWIDTH) ** 2))
        response = np.fft.ifft(spectrum * gain, axis=1)[:, ::2]
        for part in (response.real, response.imag):
            floor = np.quantile(np.abs(part[visible]), _FRAGILE) if visible.any() else 0
            planes.append(np.sign(part) * (visible & (np.abs(part) > max(floor, 1e-5))))
    return IrisCode(np.concatenate(planes).astype(np.int8))


def find_code(image: Pixels) -> IrisCode | None:
    """Locates the iris in this very image and encodes it; None if there is none."""
    try:
        return encode(unwrap(image, locate(image)))
    except UnusableImageError:
        return None


def distances(
    probes: Sequence[IrisCode | None], gallery: Sequence[IrisCode | None]
) -> NDArray[np.float32]:
    """(probes, gallery): near 0.45 for different eyes, lower for the same, at the best rotation."""
    left, right = ([code.bits if code else None for code in side] for side in (probes, gallery))
    return tabulate(_at_best_rotation, left, right)


def _at_best_rotation(left: NDArray[np.float32], right: NDArray[np.float32]) -> NDArray[np.float32]:
    # Both are counts, so rounding makes them exact.
    shared = np.rint(turned_products(np.abs(left), np.abs(right), _MAX_SHIFT))
    agreement = np.rint(turned_products(left, right, _MAX_SHIFT)) / shared.clip(min=1)
    overlap = shared / right[0].size
    # Daugman's normalisation: agreement on few bits is weaker evidence than on many.
    distance = (0.5 - 0.5 * agreement * np.sqrt(overlap / _TYPICAL_OVERLAP)).clip(0, 1)
    return np.asarray(np.where(overlap < _MIN_OVERLAP, FAILED, distance).min(axis=0))


def _around(sheet: NDArray[np.floating]) -> NDArray[np.float32]:
    """A local mean that wraps round the iris."""
    wrapped = np.pad(sheet, ((0, 0), (32, 32)), mode="wrap")
    return np.asarray(cv2.GaussianBlur(wrapped, (0, 0), sigmaX=10, sigmaY=1), np.float32)[:, 32:-32]
