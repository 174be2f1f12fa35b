"""A second matcher: histograms of the texture's gradients, cell by cell of the rubber sheet.

It is SIFT's descriptor on a grid (Belcher and Du, 2009). It shares the sheet and its mask with the
iris code, and nothing after that: no wavelet, no phase and no bits. No network is trained on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from biorestore.iris.matchers.pairwise import (
    FAILURE_DISTANCE,
    circular_correlation,
    distance_matrix,
)
from biorestore.iris.normalization import NormalizedIris, circular_blur, local_mean

_DIRECTIONS = 8
_CELL_ROWS, _CELL_COLUMNS = 4, 4  # Of the sheet, from one cell to the next.
_MAX_SHIFT = 3  # Cells, 5.6 degrees each.
_MIN_OVERLAP = 0.05
_FAINTEST = 0.04  # Fainter cells would make featureless irises match each other.


@dataclass(frozen=True)
class GradientDescriptor:
    """(directions, rows, columns): each cell's histogram, centred and of length 1; 0 if hidden."""

    cells: NDArray[np.float16]


def describe_gradients(iris: NormalizedIris) -> GradientDescriptor:
    visible = iris.visible
    smooth = local_mean(np.log(iris.texture + 10), visible, around=1)
    outwards = np.gradient(smooth, axis=0)
    around = (np.roll(smooth, -1, axis=1) - np.roll(smooth, 1, axis=1)) / 2
    # The slope that a stretch of a ring shares comes from the light, or the iris's blurred edges.
    outwards -= local_mean(outwards, visible, around=8, outwards=0)
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False, dtype=np.float32)
    along = around[..., None] * np.cos(angles) + outwards[..., None] * np.sin(angles)
    grid = slice(_CELL_ROWS // 2, None, _CELL_ROWS), slice(0, None, _CELL_COLUMNS)
    votes = np.sqrt(circular_blur(along.clip(min=0) * visible[..., None], 2, 2)[grid])
    votes -= votes.mean(axis=2, keepdims=True)
    length = np.linalg.norm(votes, axis=2, keepdims=True)
    seen = (circular_blur(visible, 2, 2)[grid][..., None] > 0.8) & (length > _FAINTEST)
    cells = np.moveaxis(seen * votes / (length + 1e-9), 2, 0)
    return GradientDescriptor(np.ascontiguousarray(cells, np.float16))


def gradient_distances(
    probes: Sequence[GradientDescriptor | None], gallery: Sequence[GradientDescriptor | None]
) -> NDArray[np.float32]:
    """(probes, gallery): near 0.45 for different eyes, lower for the same, at the best rotation."""
    left, right = ([one.cells if one else None for one in side] for side in (probes, gallery))
    return distance_matrix(_at_best_rotation, left, right)


def _at_best_rotation(left: NDArray[np.float32], right: NDArray[np.float32]) -> NDArray[np.float32]:
    ours, theirs = (np.asarray(side.any(axis=1), np.float32) for side in (left, right))
    overlap = np.rint(circular_correlation(ours, theirs, _MAX_SHIFT)) / theirs[0].size
    cosines = circular_correlation(left, right, _MAX_SHIFT) / theirs[0].size
    # The mean cosine, weighed by the square root of the share of cells that gave it.
    likeness = cosines / np.sqrt(overlap.clip(min=_MIN_OVERLAP))
    return np.asarray(
        np.where(overlap < _MIN_OVERLAP, FAILURE_DISTANCE, 0.5 - 0.5 * likeness).min(axis=0)
    )
