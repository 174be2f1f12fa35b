"""Convolutions for the penalties on a gradient, R1 and path length.

PyTorch's second derivative of a convolution is one whose kernel is as large as the image, which no
library runs quickly. Here the first derivative is a plain convolution, whose own gradient is quick.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_in_penalty = False


@contextmanager
def gradient_penalty() -> Iterator[None]:
    """For a forward pass that is differentiated twice, first by something other than weights."""
    global _in_penalty
    _in_penalty = True
    try:
        yield
    finally:
        _in_penalty = False


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    transposed: bool = False,
) -> Tensor:
    if not _in_penalty:
        return (F.conv_transpose2d if transposed else F.conv2d)(x, weight, bias, stride, padding)
    if torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    y: Tensor = _Convolution.apply(x, weight.to(x.dtype), [stride] * 2, [padding] * 2, transposed)
    return y if bias is None else y + bias.to(y.dtype)[:, None, None]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, stride: list[int], padding: list[int], transposed: bool
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.layout = stride, padding, [1, 1], transposed, [0, 0], 1
        return torch.convolution(x, weight, None, *ctx.layout)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        if not torch.is_grad_enabled():  # The last pass, which reaches the weights.
            wanted = [*ctx.needs_input_grad[:2], False]
            both = torch.ops.aten.convolution_backward(
                gradient, x, weight, None, *ctx.layout, wanted
            )
            return *both, None, None
        stride, padding, dilation, transposed = ctx.layout[:4]
        # A stride may pass over the last row and column.
        skipped = 0 if transposed else (x.shape[2] + 2 * padding[0] - weight.shape[2]) % stride[0]
        layout = stride, padding, dilation, not transposed, [skipped] * 2, 1
        return torch.convolution(gradient, weight, None, *layout), None, None, None, None
