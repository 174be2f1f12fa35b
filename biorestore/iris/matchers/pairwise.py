"""Compares every probe with every gallery entry, at every rotation."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from biorestore.iris.geometry import Floats

FAILURE_DISTANCE = 1.0  # The distance of a pair that can't be compared: no threshold accepts it.
_BLOCK_SIZE = 512
Features = Sequence[NDArray[np.generic] | None]


def distance_matrix(
    compare: Callable[[Floats, Floats], Floats], probes: Features, gallery: Features
) -> Floats:
    """The distances, as (probes, gallery). A pair with a None gets `FAILURE_DISTANCE`.

    `compare` takes a block of probes and a block of the gallery, and returns their distances.
    """
    distances = np.full((len(probes), len(gallery)), FAILURE_DISTANCE, np.float32)
    for columns, gallery_block in _blocks(gallery):
        for rows, probe_block in _blocks(probes):
            distances[np.ix_(rows, columns)] = compare(probe_block, gallery_block)
    return distances


def circular_correlation(probes: Floats, gallery: Floats, max_shift: int) -> Floats:
    """Inner products, as (shifts, probes, gallery), with probes rolled up to `max_shift` each way.

    Both inputs are (images, ..., columns). One product of their spectra holds every shift.
    """
    from scipy.fft import irfft, rfft  # Twice as quick as NumPy's, but slow to import.

    columns = probes.shape[-1]
    probe_spectra, gallery_spectra = (
        np.ascontiguousarray(rfft(side.reshape(len(side), -1, columns)).transpose(2, 0, 1))
        for side in (probes, gallery)
    )
    frequencies, shifts = len(probe_spectra), np.arange(-max_shift, max_shift + 1)
    spectra = (probe_spectra.conj() @ gallery_spectra.transpose(0, 2, 1)).reshape(frequencies, -1)
    # The inverse transform as a matrix, for these few shifts only.
    identity = np.eye(frequencies, dtype=np.complex64)
    inverse = (irfft(identity, columns) - 1j * irfft(1j * identity, columns)).T[shifts]
    return np.asarray((inverse @ spectra).real).reshape(len(shifts), len(probes), len(gallery))


def _blocks(features: Features) -> Iterator[tuple[list[int], Floats]]:
    """Yields the features that aren't None, a block at a time, with their indices."""
    present = [index for index, feature in enumerate(features) if feature is not None]
    for start in range(0, len(present), _BLOCK_SIZE):
        indices = present[start : start + _BLOCK_SIZE]
        yield indices, np.array([features[index] for index in indices], np.float32)
