"""Training pairs for a restorer: a clean crop, its degraded copy, and where its iris lies."""

import numpy as np
import torch
from numpy.typing import NDArray

from biorestore.errors import UnusableImageError
from biorestore.iris.geometry import Iris
from biorestore.iris.normalization import ANGLES, RINGS, normalize, rubber_sheet_points
from biorestore.iris.segmentation import segment
from pipeline.data.shards import Shards
from pipeline.iris.degradation import Degradation
from pipeline.iris.params import IrisTrainParams
from pipeline.training.batches import Examples
from pipeline.training.task import Batch
from pipeline.training.tensors import grey_to_tensor


def degraded_pairs(crops: Shards, params: IrisTrainParams, channels: int) -> Examples:
    return Examples(len(crops), _PairLoader(crops.cached(), params, channels))


class _PairLoader:
    def __init__(self, crops: Shards, params: IrisTrainParams, channels: int) -> None:
        self.crops, self.params, self.channels = crops, params, channels
        self._segmentations: dict[int, tuple[Iris, NDArray[np.uint8]] | None] = {}

    def __call__(self, index: int, random: np.random.Generator) -> Batch:
        clean, mirror = self.crops.image(index), random.random() < 0.5
        # A random shift, because an iris segmented in a blurred frame is never quite centred.
        size, max_shift = len(clean), round(self.params.shift * len(clean))
        top, left = random.integers(2 * max_shift + 1, size=2)
        padded = np.pad(clean[:, ::-1] if mirror else clean, max_shift, mode="reflect")
        clean = padded[top : top + size, left : left + size].copy()
        degraded = Degradation.draw(self.params.degradation, random).apply(clean)
        pair = {
            "clean": grey_to_tensor(clean, self.channels),
            "degraded": grey_to_tensor(degraded, self.channels),
        }
        if self.params.sheet:
            (x, y), visible = self._normalization(index)
            points = np.dstack([(size - 1 - x if mirror else x) - left, y - top]) + max_shift
            pair["sheet"] = torch.from_numpy((2 * points + 1) / size - 1).float()
            pair["visible"] = torch.from_numpy(visible)[None].float()
        return pair

    def _normalization(self, index: int) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        """The normalized iris's sampling points and mask.

        The mask is empty if segmentation fails.
        """
        if index not in self._segmentations:
            try:
                iris = segment(image := self.crops.image(index), validate=False)
                self._segmentations[index] = (
                    iris,
                    np.packbits(normalize(image, iris).visible, axis=1),
                )
            except UnusableImageError:
                self._segmentations[index] = None
        if segmentation := self._segmentations[index]:
            iris, packed_mask = segmentation
            return rubber_sheet_points(iris), np.unpackbits(packed_mask, axis=1)
        return np.zeros((2, RINGS, ANGLES)), np.zeros((RINGS, ANGLES), np.uint8)
