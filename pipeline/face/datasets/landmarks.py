"""The five landmarks in a manifest, under CelebA's names. Left is the image's left."""

import numpy as np

from biorestore.face.alignment import Points
from pipeline.data.manifest import ManifestRow

LANDMARK_COLUMNS = tuple(
    f"{point}_{axis}"
    for point in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
    for axis in "xy"
)


def landmarks_of(row: ManifestRow) -> Points:
    """Returns (5, 2): x and y in pixels, from the top left."""
    return np.array([row.geometry[column] for column in LANDMARK_COLUMNS]).reshape(5, 2)
