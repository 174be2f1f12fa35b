"""A restorer's examples: a clean crop, the same degraded, and where its iris lies."""

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.data.images import UnusableImageError
from pipeline.data.shards import Shards
from pipeline.iris.degrade import Degradation
from pipeline.iris.examples import as_input
from pipeline.iris.geometry import Iris
from pipeline.iris.locate import locate
from pipeline.iris.params import IrisTrain
from pipeline.iris.unwrap import ANGLES, RINGS, sheet_points, unwrap
from pipeline.training.batches import Examples
from pipeline.training.task import Batch


def degraded_pairs(crops: Shards, params: IrisTrain, channels: int) -> Examples:
    return Examples(len(crops), _Pairs(crops.remembering(), params, channels))


class _Pairs:
    def __init__(self, crops: Shards, params: IrisTrain, channels: int) -> None:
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
            "clean": as_input(clean, self.channels),
            "degraded": as_input(degraded, self.channels),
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
                iris = locate(image := self.crops.image(index))
                self._found[index] = iris, np.packbits(unwrap(image, iris).visible, axis=1)
            except UnusableImageError:
                self._found[index] = None
        if found := self._found[index]:
            return sheet_points(found[0]), np.unpackbits(found[1], axis=1)
        return np.zeros((2, RINGS, ANGLES)), np.zeros((RINGS, ANGLES), np.uint8)
