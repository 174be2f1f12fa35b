"""A second matcher: histograms of gradient directions, in cells of the normalized iris.

It is SIFT's descriptor on a grid (Belcher and Du, 2009). It shares the normalized iris and its mask
with the iris code, but uses no wavelet, phase or bits. No network is trained on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from biorestore.iris.geometry import Floats
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE, distance_matrix
from biorestore.iris.normalization import NormalizedIris, circular_blur, local_mean

_DIRECTIONS = 8
_CELL_ROWS, _CELL_COLUMNS = 4, 4  # The grid's spacing, in pixels of the normalized iris.
_MAX_SHIFT = 3  # The largest rotation tried, in cells of 5.6 degrees.
_MIN_OVERLAP = 0.05
_MIN_CELL_NORM = 0.04  # Fainter cells would make featureless irises match each other.


@dataclass(frozen=True)
class GradientDescriptor:
    """`cells` is (directions, rows, columns): centred histograms of norm 1, or 0 where masked."""

    cells: NDArray[np.float16]


def describe_gradients(iris: NormalizedIris) -> GradientDescriptor:
    visible = iris.visible
    smooth = local_mean(np.log(iris.texture + 10), visible, angular_sigma=1)
    radial = np.gradient(smooth, axis=0)
    angular = (np.roll(smooth, -1, axis=1) - np.roll(smooth, 1, axis=1)) / 2
    # The slope that a stretch of a ring shares comes from the light, or the iris's blurred edges.
    radial -= local_mean(radial, visible, angular_sigma=8, radial_sigma=0)
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False, dtype=np.float32)
    projections = angular[..., None] * np.cos(angles) + radial[..., None] * np.sin(angles)
    grid = slice(_CELL_ROWS // 2, None, _CELL_ROWS), slice(0, None, _CELL_COLUMNS)
    histograms = np.sqrt(circular_blur(projections.clip(min=0) * visible[..., None], 2, 2)[grid])
    histograms -= histograms.mean(axis=2, keepdims=True)
    norm = np.linalg.norm(histograms, axis=2, keepdims=True)
    usable = (circular_blur(visible, 2, 2)[grid][..., None] > 0.8) & (norm > _MIN_CELL_NORM)
    cells = np.moveaxis(usable * histograms / (norm + 1e-9), 2, 0)
    return GradientDescriptor(np.ascontiguousarray(cells, np.float16))


def gradient_distances(
    probes: Sequence[GradientDescriptor | None], gallery: Sequence[GradientDescriptor | None]
) -> Floats:
    """The distances, as (probes, gallery), each at the best rotation.

    Different eyes score near 0.45, and the same eye lower. None scores `FAILURE_DISTANCE`.
    """
    probe_cells, gallery_cells = (
        [entry.cells if entry else None for entry in side] for side in (probes, gallery)
    )
    return distance_matrix(probe_cells, gallery_cells, _usable_cells, _score, _MAX_SHIFT)


def _usable_cells(descriptors: Floats) -> Floats:
    return np.asarray(descriptors.any(axis=1), np.float32)


def _score(cosines: Floats, shared: Floats, cell_count: int) -> Floats:
    overlap = shared / cell_count
    # The mean cosine, weighted by the square root of the share of cells that gave it.
    similarity = cosines / cell_count / np.sqrt(overlap.clip(min=_MIN_OVERLAP))
    return np.where(overlap < _MIN_OVERLAP, FAILURE_DISTANCE, 0.5 - 0.5 * similarity)
