"""StyleGAN2's building blocks, in plain PyTorch.

Weights are stored at unit variance and scaled as they are used (the equalised learning rate).
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SQRT2 = math.sqrt(2)


def activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.2) * SQRT2


def blur(x: Tensor, padding: int) -> Tensor:
    """The [1, 3, 3, 1] filter, as three 2x2 means: their second derivative is fast everywhere."""
    x = F.pad(x, (padding,) * 4)
    for _ in range(3):
        x = F.avg_pool2d(x, 2, stride=1)
    return x


def enlarge(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear")


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, bias: float = 0, lr_scale: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / lr_scale)
        self.bias = nn.Parameter(torch.full((outputs,), bias / lr_scale))
        self.gain, self.lr_scale = lr_scale / math.sqrt(inputs), lr_scale

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x * self.gain, self.weight, self.bias * self.lr_scale)


class Conv(nn.Module):
    """A convolution that keeps the size or, with `halve`, blurs and halves it."""

    def __init__(self, inputs: int, outputs: int, kernel: int, halve: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.gain, self.padding, self.halve = 1 / math.sqrt(inputs * kernel**2), kernel // 2, halve

    def forward(self, x: Tensor) -> Tensor:
        if self.halve:
            return F.conv2d(blur(x, self.padding + 1), self.weight * self.gain, self.bias, stride=2)
        return F.conv2d(x, self.weight * self.gain, self.bias, padding=self.padding)


class ModulatedConv(nn.Module):
    """Eqs. 1 to 3 of StyleGAN2, with the activations scaled in place of each sample's weights."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        latent_size: int,
        demodulate: bool = True,
        double: bool = False,
    ) -> None:
        super().__init__()
        self.style = Linear(latent_size, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.gain, self.padding = 1 / math.sqrt(inputs * kernel**2), kernel // 2
        self.demodulate, self.double_size = demodulate, double

    def forward(self, x: Tensor, latent: Tensor) -> Tensor:
        style, weight = self.style(latent), self.weight * self.gain
        x = x * style[:, :, None, None].to(x.dtype)
        if self.double_size:
            x = blur(F.conv_transpose2d(x, 4 * weight.transpose(0, 1), stride=2), 1)
        else:
            x = F.conv2d(x, weight, padding=self.padding)
        if self.demodulate:
            variance = F.linear(style.square(), weight.square().sum((2, 3)))
            x = x * torch.rsqrt(variance + 1e-8)[:, :, None, None]
        return x
