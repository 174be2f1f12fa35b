"""How an iris restorer packs its input and adds a residual. The authors' network does neither.

A small network works on squares of `patch` x `patch` pixels, each packed into one pixel's channels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_CORRECTION_GAIN = 1 / 8


def pack(degraded: Tensor, patch: int, with_detail: bool) -> Tensor:
    """Packs patches into channels. `with_detail` adds a high-pass copy, which doubles them."""
    inputs = torch.cat([degraded, _high_pass(degraded)], dim=1) if with_detail else degraded
    return F.pixel_unshuffle(inputs, patch).contiguous(memory_format=torch.channels_last)


def add_residual(degraded: Tensor, packed_correction: Tensor, patch: int) -> Tensor:
    return degraded + _CORRECTION_GAIN * F.pixel_shuffle(packed_correction, patch).float()


def _high_pass(image: Tensor) -> Tensor:
    """Fine detail at an even strength. In a blurred iris it is too faint to survive bf16."""
    mean = image
    for window, padding in (((1, 9), (0, 4)), ((9, 1), (4, 0))):
        mean = F.avg_pool2d(mean, window, 1, padding, count_include_pad=False)
    detail = image - mean
    return detail / (2 * detail.abs().mean((1, 2, 3), keepdim=True) + 1e-3)
