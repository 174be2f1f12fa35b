"""The input that networks trained on ImageNet expect."""

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor


def imagenet_normalize(images: Tensor) -> Tensor:
    """Converts grey or RGB in -1..1 to what a network trained on ImageNet takes."""
    rgb = ((images + 1) / 2).expand(-1, 3, -1, -1)
    # Made on the device, since a copy from the host would wait for a GPU.
    mean, deviation = (
        torch.stack([rgb.new_full((1, 1), value) for value in values])
        for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    )
    return (rgb - mean) / deviation
