"""Crops as the iris networks train on them."""

import numpy as np
from torch import Tensor

from pipeline.data.images import Pixels
from pipeline.data.shards import Shards
from pipeline.data.tensors import to_tensor


def as_input(crop: Pixels, channels: int) -> Tensor:
    """The authors' networks take grey as three equal channels."""
    return to_tensor(crop).expand(channels, -1, -1)


def mirrored_crop(crops: Shards, index: int, random: np.random.Generator) -> Pixels:
    """Mirrored half the time."""
    crop = crops.image(index)
    return np.ascontiguousarray(crop[:, ::-1]) if random.random() < 0.5 else crop
