"""StyleGAN2's building blocks, in PyTorch alone. models/reference.py has the plain forms.

Weights are stored at unit variance and scaled as they are used (the equalised learning rate).
Constant factors go on the smallest tensor that can carry them: most layers wait for memory, and
each pass over the activations counts.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SQRT2 = math.sqrt(2)


def leaky_relu(x: Tensor) -> Tensor:
    """In place. It commutes with positive factors, so its gain of √2 is applied before it."""
    return F.leaky_relu_(x, 0.2)


def upsample(x: Tensor) -> Tensor:
    """Bilinear. On CUDA `interpolate` would work in fp32, and slowly when told to be repeatable."""
    with torch.autocast(x.device.type, enabled=False):
        return torch.ops.aten.upsample_bilinear2d.vec(x, None, False, [2.0, 2.0])


def mix_channels(weights: Tensor, x: Tensor) -> Tensor:
    """A 1x1 convolution with weights (batch, outputs, inputs), on channels-last without a copy."""
    pixels = x.permute(0, 2, 3, 1).flatten(1, 2) @ weights.mT
    return pixels.reshape(x.shape[0], *x.shape[2:], -1).permute(0, 3, 1, 2)


class _SymmetricFilter(torch.autograd.Function):
    """Its gradient is the same filter. PyTorch's second derivative loops over the channels."""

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
    """Keeps the size or, with `halve`, blurs and halves it. Its result is multiplied by `scale`."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, scale: float, halve: bool = False
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.gain, self.scale = 1 / math.sqrt(inputs * kernel**2), scale
        self.blur = Blur(inputs, kernel // 2 + 1) if halve else nn.Identity()
        self.stride, self.padding = (2, 0) if halve else (1, kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight * (self.gain * self.scale), self.bias * self.scale
        return F.conv2d(self.blur(x), weight, bias, self.stride, self.padding)


class ModulatedConv(nn.Module):
    """Eqs. 1 to 3 of StyleGAN2, with the activations scaled in place of each sample's weights.

    It returns the convolution, and the factors (batch, outputs, 1, 1) that demodulate it.
    """

    energy: Tensor | None

    def __init__(self, inputs: int, outputs: int, latent_size: int, double: bool) -> None:
        super().__init__()
        self.style = Linear(latent_size, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.gain = 1 / math.sqrt(inputs * 9)
        self.blur = Blur(outputs, 1, gain=4) if double else None
        self.register_buffer("energy", None, persistent=False)

    def fold(self) -> None:
        """For weights that will never change again."""
        self.energy = self._energy().detach()
        if self.blur:  # Laid out as the transposed convolution reads them.
            transposed = self.weight.data.transpose(0, 1).clone(memory_format=torch.channels_last)
            self.weight.data = transposed.transpose(0, 1)

    def forward(self, x: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        style = self.style(latent) * self.gain
        x = x * style[:, :, None, None].to(x.dtype)
        if self.blur:
            x = self.blur(F.conv_transpose2d(x, self.weight.transpose(0, 1), stride=2))
        else:
            x = F.conv2d(x, self.weight, padding=1)
        variance = F.linear(style.square(), self._energy() if self.energy is None else self.energy)
        return x, torch.rsqrt(variance.float() + 1e-8)[:, :, None, None]

    def _energy(self) -> Tensor:
        return (self.weight * self.weight).sum((2, 3))
