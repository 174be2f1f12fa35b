"""How an iris restorer packs its input and adds a residual. The authors' network does neither.

A small network works on squares of `patch` x `patch` pixels, each packed into one pixel's channels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from models.iris.deconvolution import ESTIMATES, resample

_CORRECTION_GAIN, _CHANGE_GAIN = 1 / 8, 6


def input_channels(packed: int, residual: bool, deconvolution: int) -> int:
    """Of what `pack` returns, for an image that packs into `packed` channels."""
    return packed * (2 if residual else 1) + (ESTIMATES if deconvolution else 0)


def output_channels(packed: int, deconvolution: int) -> int:
    """Of the correction that `add_residual` takes."""
    return packed + (ESTIMATES if deconvolution else 0)


def pack(degraded: Tensor, patch: int, with_detail: bool, changes: Tensor | None = None) -> Tensor:
    """Packs patches into channels, with a high-pass copy and deconvolution's changes if asked."""
    inputs = torch.cat([degraded, _high_pass(degraded)], dim=1) if with_detail else degraded
    packed = F.pixel_unshuffle(inputs, patch)
    if changes is not None:
        packed = torch.cat([packed, _CHANGE_GAIN * resample(changes, packed.shape[-1])], dim=1)
    return packed.contiguous(memory_format=torch.channels_last)


def add_residual(
    degraded: Tensor, correction: Tensor, patch: int, changes: Tensor | None = None
) -> Tensor:
    """The correction's last channels say how much of each change to take, at each place."""
    if changes is not None:
        correction, shares = correction[:, :-ESTIMATES], correction[:, -ESTIMATES:].float()
        taken = (resample(shares, changes.shape[-1]) * changes).sum(dim=1, keepdim=True)
        degraded = degraded + resample(taken, degraded.shape[-1])
    return degraded + _CORRECTION_GAIN * F.pixel_shuffle(correction, patch).float()


def _high_pass(image: Tensor) -> Tensor:
    """Fine detail at an even strength. In a blurred iris it is too faint to survive bf16."""
    detail = image - _box_sum(image) / _box_sum(image.new_ones(image.shape[-2:]))
    return detail / (2 * detail.abs().mean((1, 2, 3), keepdim=True) + 1e-3)


def _box_sum(image: Tensor) -> Tensor:
    """Over 9 x 9 pixels, as threes of threes: ONNX Runtime is slow to pool a single channel."""
    x = F.pad(image, (4, 4, 4, 4))
    for step in (1, 3):
        x = x[..., : -2 * step, :] + x[..., step:-step, :] + x[..., 2 * step :, :]
        x = x[..., : -2 * step] + x[..., step:-step] + x[..., 2 * step :]
    return x
