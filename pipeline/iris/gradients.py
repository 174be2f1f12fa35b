"""A second matcher: histograms of the texture's gradients, cell by cell of the rubber sheet.

It is SIFT's descriptor on a grid (Belcher and Du, 2009). It shares the sheet and its mask with the
iris code, and nothing after that: no wavelet, no phase and no bits. No network is trained on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from pipeline.iris.pairwise import FAILED, tabulate, turned_products
from pipeline.iris.unwrap import UnwrappedIris

_DIRECTIONS = 8
_CELL_ROWS, _CELL_COLUMNS = 4, 4  # Of the sheet, from one cell to the next.
_WRAP = 16
_MAX_SHIFT = 3  # Cells, 5.6 degrees each.
_MIN_OVERLAP = 0.05
_FAINTEST = 0.04  # Fainter cells would make featureless irises match each other.


@dataclass(frozen=True)
class Gradients:
    """(directions, rows, columns): each cell's histogram, centred and of length 1; 0 if hidden."""

    cells: NDArray[np.float16]


def describe(iris: UnwrappedIris) -> Gradients:
    weight, texture = _wrapped(iris.visible.astype(np.float32)), _wrapped(np.log(iris.texture + 10))
    smooth = _blurred(texture * weight, 1) / (_blurred(weight, 1) + 1e-4)
    outwards, around = np.gradient(smooth)
    # The slope that a stretch of a ring shares comes from the light, or the iris's blurred edges.
    shared, count = (cv2.GaussianBlur(a, (0, 1), 8) for a in (outwards * weight, weight))
    outwards -= shared / (count + 1e-4)
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False, dtype=np.float32)
    along = around[..., None] * np.cos(angles) + outwards[..., None] * np.sin(angles)
    grid = slice(_CELL_ROWS // 2, None, _CELL_ROWS), slice(_WRAP, -_WRAP, _CELL_COLUMNS)
    votes = np.sqrt(_blurred(along.clip(min=0) * weight[..., None], 2)[grid])
    votes -= votes.mean(axis=2, keepdims=True)
    length = np.linalg.norm(votes, axis=2, keepdims=True)
    seen = (_blurred(weight, 2)[grid][..., None] > 0.8) & (length > _FAINTEST)
    cells = np.moveaxis(seen * votes / (length + 1e-9), 2, 0)
    return Gradients(np.ascontiguousarray(cells, np.float16))


def distances(
    probes: Sequence[Gradients | None], gallery: Sequence[Gradients | None]
) -> NDArray[np.float32]:
    """(probes, gallery): near 0.45 for different eyes, lower for the same, at the best rotation."""
    left, right = ([one.cells if one else None for one in side] for side in (probes, gallery))
    return tabulate(_at_best_rotation, left, right)


def _at_best_rotation(left: NDArray[np.float32], right: NDArray[np.float32]) -> NDArray[np.float32]:
    ours, theirs = (np.asarray(side.any(axis=1), np.float32) for side in (left, right))
    overlap = np.rint(turned_products(ours, theirs, _MAX_SHIFT)) / theirs[0].size
    cosines = turned_products(left, right, _MAX_SHIFT) / theirs[0].size
    # The mean cosine, weighed by the square root of the share of cells that gave it.
    likeness = cosines / np.sqrt(overlap.clip(min=_MIN_OVERLAP))
    return np.asarray(np.where(overlap < _MIN_OVERLAP, FAILED, 0.5 - 0.5 * likeness).min(axis=0))


def _wrapped(sheet: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.pad(sheet.astype(np.float32), ((0, 0), (_WRAP, _WRAP)), mode="wrap")


def _blurred(sheet: NDArray[np.floating], sigma: float) -> NDArray[np.float32]:
    return np.asarray(cv2.GaussianBlur(sheet, (0, 0), sigma), np.float32)
