"""A restorer's examples: a clean crop, the same degraded, and where its iris lies."""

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
    return Examples(len(crops), _Pairs(crops.cached(), params, channels))


class _Pairs:
    def __init__(self, crops: Shards, params: IrisTrainParams, channels: int) -> None:
        self.crops, self.params, self.channels = crops, params, channels
        self._found: dict[int, tuple[Iris, NDArray[np.uint8]] | None] = {}

    def __call__(self, index: int, random: np.random.Generator) -> Batch:
        clean, mirror = self.crops.image(index), random.random() < 0.5
        # An iris found in a blurred frame is never quite in the middle of its crop.
        size, reach = len(clean), round(self.params.shift * len(clean))
        top, left = random.integers(2 * reach + 1, size=2)
        padded = np.pad(clean[:, ::-1] if mirror else clean, reach, mode="reflect")
        clean = padded[top : top + size, left : left + size].copy()
        degraded = Degradation.draw(self.params.degradation, random).apply(clean)
        pair = {
            "clean": grey_to_tensor(clean, self.channels),
            "degraded": grey_to_tensor(degraded, self.channels),
        }
        if self.params.sheet:
            (x, y), visible = self._sheet(index)
            points = np.dstack([(size - 1 - x if mirror else x) - left, y - top]) + reach
            pair["sheet"] = torch.from_numpy((2 * points + 1) / size - 1).float()
            pair["visible"] = torch.from_numpy(visible)[None].float()
        return pair

    def _sheet(self, index: int) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        """Its points and its mask, which is empty if the crop alone shows no iris."""
        if index not in self._found:
            try:
                iris = segment(image := self.crops.image(index), validate=False)
                self._found[index] = iris, np.packbits(normalize(image, iris).visible, axis=1)
            except UnusableImageError:
                self._found[index] = None
        if found := self._found[index]:
            return rubber_sheet_points(found[0]), np.unpackbits(found[1], axis=1)
        return np.zeros((2, RINGS, ANGLES)), np.zeros((RINGS, ANGLES), np.uint8)
