"""Converts between 8-bit images and tensors in the networks' range of -1..1."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from biorestore.images.pixels import Pixels


def to_tensor(image: Pixels) -> Tensor:
    """Converts grey or RGB pixels to (channels, height, width)."""
    return torch.from_numpy(np.atleast_3d(image).astype(np.float32)).permute(2, 0, 1) / 127.5 - 1


def to_batch(images: Sequence[Pixels]) -> Tensor:
    return torch.stack([to_tensor(image) for image in images])


def from_uint8(batch: Tensor) -> Tensor:
    """Converts uint8 (batch, height, width, channels) to (batch, channels, height, width)."""
    return batch.permute(0, 3, 1, 2).float().div_(127.5).sub_(1)


def to_uint8(batch: Tensor) -> Tensor:
    """The inverse of `from_uint8`."""
    return ((batch.float() + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1)


def to_images(batch: Tensor) -> list[Pixels]:
    return list(to_uint8(batch.detach()).squeeze(3).contiguous().cpu().numpy())


def grey_to_tensor(crop: Pixels, channels: int) -> Tensor:
    """Repeats grey in each channel, since the authors' networks take three."""
    return to_tensor(crop).expand(channels, -1, -1)
