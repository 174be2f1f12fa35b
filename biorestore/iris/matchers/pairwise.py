"""Every probe against every gallery entry, at every rotation, where some may be missing."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, rfft

from biorestore.iris.geometry import Floats

FAILURE_DISTANCE = 1.0  # The distance of a pair that can't be compared: no threshold accepts it.
_AT_ONCE = 512
Features = Sequence[NDArray[np.generic] | None]


def distance_matrix(
    compare: Callable[[Floats, Floats], Floats], probes: Features, gallery: Features
) -> Floats:
    """`compare` is given two stacks of features, and returns the distances between them."""
    result = np.full((len(probes), len(gallery)), FAILURE_DISTANCE, np.float32)
    for columns, right in _stacks(gallery):
        for rows, left in _stacks(probes):
            result[np.ix_(rows, columns)] = compare(left, right)
    return result


def circular_correlation(left: Floats, right: Floats, most: int) -> Floats:
    """(turns, left, right): the inner products, with `left` rolled by -most to most columns.

    Each side is (images, ..., columns). One product of their spectra holds every turn.
    """
    columns = left.shape[-1]
    ours, theirs = (
        np.ascontiguousarray(rfft(side.reshape(len(side), -1, columns)).transpose(2, 0, 1))
        for side in (left, right)
    )
    spectra = (ours.conj() @ theirs.transpose(0, 2, 1)).reshape(len(ours), -1)
    # The inverse transform as a matrix, for those few turns only.
    unit, turns = np.eye(len(ours), dtype=np.complex64), np.arange(-most, most + 1)
    inverse = (irfft(unit, columns) - 1j * irfft(1j * unit, columns)).T[turns]
    return np.asarray((inverse @ spectra).real).reshape(len(turns), len(left), len(right))


def _stacks(features: Features) -> Iterator[tuple[list[int], Floats]]:
    present = [index for index, one in enumerate(features) if one is not None]
    for start in range(0, len(present), _AT_ONCE):
        indices = present[start : start + _AT_ONCE]
        yield indices, np.array([features[index] for index in indices], np.float32)
