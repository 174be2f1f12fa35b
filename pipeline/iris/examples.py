"""Crops as the iris networks train on them."""

from torch import Tensor

from pipeline.data.images import Pixels
from pipeline.data.tensors import to_tensor


def as_input(crop: Pixels, channels: int) -> Tensor:
    """The authors' networks take grey as three equal channels."""
    return to_tensor(crop).expand(channels, -1, -1)
