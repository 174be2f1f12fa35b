"""StyleGAN2's building blocks, in PyTorch alone. models/reference.py has the reference forms.

Weights are stored at unit variance and scaled as they are used (the equalised learning rate).
Constant factors go on the smallest tensor that can carry them: most layers wait for memory, and
each pass over the activations counts.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.iris.second_order import convolve

SQRT2 = math.sqrt(2)


def leaky_relu(x: Tensor) -> Tensor:
    """Works in place, without StyleGAN2's gain of √2: callers fold that into an earlier factor."""
    return F.leaky_relu_(x, 0.2)


def upsample(x: Tensor) -> Tensor:
    """Bilinear 2x. On CUDA, `interpolate` would work in fp32, and slowly when deterministic."""
    with torch.autocast(x.device.type, enabled=False):
        return torch.ops.aten.upsample_bilinear2d.vec(x, None, False, [2.0, 2.0])


def mix_channels(weights: Tensor, x: Tensor) -> Tensor:
    """A 1x1 convolution with weights (batch, outputs, inputs), on channels-last without a copy."""
    pixels = x.permute(0, 2, 3, 1).flatten(1, 2) @ weights.mT
    return pixels.reshape(x.shape[0], *x.shape[2:], -1).permute(0, 3, 1, 2)


class _SymmetricFilter(torch.autograd.Function):
    """A filter whose gradient is itself. PyTorch's second derivative would loop over channels."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, padding: int) -> Tensor:
        ctx.kernel, ctx.padding = kernel, kernel.shape[-1] - 1 - padding
        return F.conv2d(x, kernel.to(x.dtype), padding=padding, groups=kernel.shape[0])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _filter(gradient, ctx.kernel, ctx.padding), None, None


_filter: Any = _SymmetricFilter.apply


class Blur(nn.Module):
    """The [1, 3, 3, 1] filter."""

    kernel: Tensor

    def __init__(self, channels: int, padding: int, gain: float = 1) -> None:
        super().__init__()
        self.padding, taps = padding, torch.tensor([1, 3, 3, 1]) / 8
        kernel = (gain * taps[:, None] * taps).repeat(channels, 1, 1, 1)
        self.register_buffer("kernel", kernel, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        blurred: Tensor = _filter(x, self.kernel, self.padding)
        return blurred


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, bias: float = 0, lr_scale: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / lr_scale)
        self.bias = nn.Parameter(torch.full((outputs,), bias / lr_scale))
        self.gain, self.lr_scale = lr_scale / math.sqrt(inputs), lr_scale

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x * self.gain, self.weight, self.bias * self.lr_scale)


class Conv(nn.Module):
    """Keeps the size or, with `down`, blurs and halves it. Its result is multiplied by `scale`."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, scale: float, down: bool = False
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.gain, self.scale = 1 / math.sqrt(inputs * kernel**2), scale
        self.blur = Blur(inputs, kernel // 2 + 1) if down else nn.Identity()
        self.stride, self.padding = (2, 0) if down else (1, kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight * (self.gain * self.scale), self.bias * self.scale
        return convolve(self.blur(x), weight, bias, self.stride, self.padding)


class ModulatedConv(nn.Module):
    """Eqs. 1 to 3 of StyleGAN2, with the activations scaled in place of each sample's weights.

    It returns the convolution, and the factors (batch, outputs, 1, 1) that demodulate it.
    """

    squared_weights: Tensor | None

    def __init__(self, inputs: int, outputs: int, latent_size: int, up: bool) -> None:
        super().__init__()
        self.style = Linear(latent_size, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.gain = 1 / math.sqrt(inputs * 9)
        self.blur = Blur(outputs, 1, gain=4) if up else None
        self.register_buffer("squared_weights", None, persistent=False)

    def fold(self) -> None:
        """Precomputes what it can for inference. The weights must never change afterwards."""
        self.squared_weights = self._sum_squares().detach()
        if self.blur:  # Laid out as the transposed convolution reads them.
            transposed = self.weight.data.transpose(0, 1).clone(memory_format=torch.channels_last)
            self.weight.data = transposed.transpose(0, 1)

    def forward(self, x: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        style = self.style(latent) * self.gain
        x = x * style[:, :, None, None].to(x.dtype)
        if self.blur:
            x = self.blur(convolve(x, self.weight.transpose(0, 1), stride=2, transposed=True))
        else:
            x = convolve(x, self.weight, padding=1)
        squares = self._sum_squares() if self.squared_weights is None else self.squared_weights
        variance = F.linear(style.square(), squares)
        return x, torch.rsqrt(variance.float() + 1e-8)[:, :, None, None]

    def _sum_squares(self) -> Tensor:
        return (self.weight * self.weight).sum((2, 3))
