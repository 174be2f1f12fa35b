"""Compares every probe with every gallery entry, at every rotation."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from biorestore.iris.geometry import Floats

FAILURE_DISTANCE = 1.0  # The distance of a pair that can't be compared: no threshold accepts it.
# Probes are transformed a block at a time, and compared in tiles that fit the processor's cache.
_BLOCK_SIZE, _TILE_SIZE = 512, 128
Features = Sequence[NDArray[np.generic] | None]
_Tile = tuple[list[int], Floats, Floats]  # Indices, and the spectra of their features and masks.


def distance_matrix(
    probes: Features,
    gallery: Features,
    mask_of: Callable[[Floats], Floats],
    score: Callable[[Floats, Floats, int], Floats],
    max_shift: int,
) -> Floats:
    """The distances, as (probes, gallery), each the least of any roll up to `max_shift` each way.

    Features are (..., columns), and a pair with a None gets `FAILURE_DISTANCE`. `mask_of` gives
    the masks, of 0 and 1, of a stack of features. `score` makes distances of the features' inner
    products, the numbers of places that both masks show, and the size of a mask.
    """
    distances = np.full((len(probes), len(gallery)), FAILURE_DISTANCE, np.float32)
    if (first := next((feature for feature in gallery if feature is not None), None)) is None:
        return distances
    inverse = _inverse_transform(first.shape[-1], max_shift)
    mask_size = mask_of(first[None].astype(np.float32)).size
    for start in range(0, len(probes), _BLOCK_SIZE):
        block = list(_tiles(probes[start : start + _BLOCK_SIZE], mask_of, _as_rows))
        for columns, gallery_features, gallery_masks in _tiles(gallery, mask_of, _as_columns):
            for rows, features, masks in block:
                products = _correlate(features, gallery_features, inverse)
                shared = np.rint(_correlate(masks, gallery_masks, inverse))
                nearest = score(products, shared, mask_size).min(axis=0)
                distances[start:][np.ix_(rows, columns)] = nearest
    return distances


def _tiles(
    features: Features, mask_of: Callable[[Floats], Floats], arrange: Callable[[Floats], Floats]
) -> Iterator[_Tile]:
    """Leaves out the features that are None."""
    present = [index for index, feature in enumerate(features) if feature is not None]
    for start in range(0, len(present), _TILE_SIZE):
        indices = present[start : start + _TILE_SIZE]
        stack = np.array([features[index] for index in indices], np.float32)
        yield indices, arrange(_spectra(stack)), arrange(_spectra(mask_of(stack)))


def _spectra(stack: Floats) -> Floats:
    """From (images, ..., columns) to (frequencies, images, the rows' real and imaginary parts)."""
    from scipy.fft import rfft  # Twice as quick as NumPy's, but slow to import.

    spectra = rfft(stack.reshape(len(stack), -1, stack.shape[-1]))
    return np.ascontiguousarray(spectra.transpose(2, 0, 1)).view(np.float32)


def _as_rows(spectra: Floats) -> Floats:
    """Appends the images times i, so that one real product gives both parts of a complex one."""
    return np.concatenate([spectra, (1j * spectra.view(np.complex64)).view(np.float32)], axis=1)


def _as_columns(spectra: Floats) -> Floats:
    return np.ascontiguousarray(spectra.transpose(0, 2, 1))


def _correlate(probes: Floats, gallery: Floats, inverse: Floats) -> Floats:
    """Inner products, as (shifts, probes, gallery). One product of spectra holds every shift."""
    cross_spectra = (probes @ gallery).reshape(inverse.shape[1], -1)
    return (inverse @ cross_spectra).reshape(len(inverse), -1, gallery.shape[-1])


@cache
def _inverse_transform(columns: int, max_shift: int) -> Floats:
    """For these few shifts only, as (shifts, each frequency's real and imaginary part)."""
    basis = np.eye(2 * (columns // 2 + 1)).view(np.complex128)
    shifts = np.arange(-max_shift, max_shift + 1)
    return np.fft.irfft(basis, columns).T[shifts].astype(np.float32)
