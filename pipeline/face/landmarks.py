"""The five landmarks in a manifest, under CelebA's names. Left is the picture's left."""

import numpy as np
from numpy.typing import NDArray

from pipeline.data.manifest import Row

Points = NDArray[np.float64]
LANDMARK_COLUMNS = tuple(
    f"{point}_{axis}"
    for point in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
    for axis in "xy"
)


def landmarks_of(row: Row) -> Points:
    """(5, 2) in pixels, right and down."""
    return np.array([row.geometry[column] for column in LANDMARK_COLUMNS]).reshape(5, 2)


def mirrored(landmarks: Points, width: int) -> Points:
    return np.asarray(landmarks[[1, 0, 2, 4, 3]] * [-1, 1] + [width, 0])
