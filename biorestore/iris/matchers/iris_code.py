"""Iris codes and their masked Hamming distance. No network is trained on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Floats
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE, distance_matrix
from biorestore.iris.normalization import ANGLES, NormalizedIris, local_mean, normalize
from biorestore.iris.segmentation import segment

# Used where a model has no calibrated threshold. It gives a false-accept rate of 0.001 on IIT
# Delhi's validation people.
DEFAULT_THRESHOLD = 0.378
CERTAIN_MATCH = 0.28  # Far below any distance seen between different eyes, blurred ones too.
_WAVELENGTHS = (12, 24)  # Of the log-Gabor filters, in columns of the normalized iris.
_BANDWIDTH = 0.5
_FRAGILE_SHARE = 0.2  # The share of bits that is masked as fragile: those nearest to zero.
_MAX_SHIFT = 6  # The largest rotation tried, in code columns of 2.8 degrees.
_TYPICAL_OVERLAP, _MIN_OVERLAP = 0.45, 0.04


@dataclass(frozen=True)
class IrisCode:
    """`bits` is (rows, columns) of +1 and -1, or 0 where masked. Columns run round the iris."""

    bits: NDArray[np.int8]


def encode(iris: NormalizedIris) -> IrisCode:
    """Quantises the phase of log-Gabor filters along each ring, at two bits for each wavelength."""
    texture = np.log(iris.texture + 10)
    # Hidden pixels become the local mean, so that their edges don't ring through the filters.
    detail = (texture - local_mean(texture, iris.visible, angular_sigma=10)) * iris.visible
    bands = cv2.GaussianBlur(detail, (1, 5), 1.0)[::2]
    spectrum = np.fft.fft(bands, axis=1)
    frequency = np.fft.fftfreq(ANGLES).clip(min=1e-9)
    visible = iris.visible[::2, ::2]
    planes = []
    for wavelength in _WAVELENGTHS:
        gain = np.exp(-(np.log(frequency * wavelength) ** 2) / (2 * np.log(_BANDWIDTH) ** 2))
        response = np.fft.ifft(spectrum * gain, axis=1)[:, ::2]
        for part in (response.real, response.imag):
            floor = np.quantile(np.abs(part[visible]), _FRAGILE_SHARE) if visible.any() else 0
            planes.append(np.sign(part) * (visible & (np.abs(part) > max(floor, 1e-5))))
    return IrisCode(np.concatenate(planes).astype(np.int8))


def encode_frame(frame: Pixels) -> IrisCode | None:
    """Segments, normalizes and encodes the iris in a frame. Returns None if there is no iris."""
    try:
        return encode(normalize(frame, segment(frame, validate=False)))
    except UnusableImageError:
        return None


def hamming_distances(
    probes: Sequence[IrisCode | None], gallery: Sequence[IrisCode | None]
) -> Floats:
    """The distances, as (probes, gallery), each at the best rotation.

    Different eyes score near 0.45, and the same eye lower. None scores `FAILURE_DISTANCE`.
    """
    probe_bits, gallery_bits = (
        [code.bits if code else None for code in side] for side in (probes, gallery)
    )
    return distance_matrix(probe_bits, gallery_bits, np.abs, _score, _MAX_SHIFT)


def _score(products: Floats, shared: Floats, bit_count: int) -> Floats:
    # The products are counts, so rounding makes them exact.
    agreement, overlap = np.rint(products) / shared.clip(min=1), shared / bit_count
    # Daugman's score normalisation: agreement on few bits is weaker evidence than on many.
    distance = (0.5 - 0.5 * agreement * np.sqrt(overlap / _TYPICAL_OVERLAP)).clip(0, 1)
    return np.where(overlap < _MIN_OVERLAP, FAILURE_DISTANCE, distance)
