"""Gformer (Huang and others), Fig. 1: a Transformer encoder steers a frozen StyleGAN2."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.iris.layers import ModulatedConv, enlarge, rectify
from models.iris.stylegan2 import Generator, Modulation, StyleGAN2Config
from models.iris.transformer import TransformerBlock

_CORRECTION_GAIN = 1 / 8


@dataclass(frozen=True)
class GformerConfig:
    """`widths` are the channels of encoder and up path at 4, 8, 16... px, as for the prior.

    `heads` gives one Transformer level each, from the largest down; the smaller levels are
    convolutional. With `residual`, which the authors' network lacks, the encoder also sees the
    input's fine detail amplified, and the output is a correction to the input.
    """

    prior: StyleGAN2Config
    widths: Sequence[int]
    heads: Sequence[int]
    residual: bool


@dataclass(frozen=True)
class Restoration:
    image: Tensor
    pyramid: list[Tensor]  # The up path's own images, from the smallest: Eq. 9.


def _conv(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=bias)


class ResidualBlock(nn.Module):
    """Halves the size or, with `double`, doubles it."""

    def __init__(self, inputs: int, outputs: int, double: bool) -> None:
        super().__init__()
        self.double_size = double
        self.first = _conv(inputs, inputs)
        self.second = _conv(inputs, outputs, stride=1 if double else 2)
        self.skip = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        main = rectify(self.first(x))
        if self.double_size:
            main, skip = enlarge(main), enlarge(self.skip(x))
        else:
            skip = self.skip(F.avg_pool2d(x, 2))
        return rectify(self.second(main)) + skip


class Encoder(nn.Module):
    """A packed image to its features at each level, from 4 px up."""

    def __init__(self, inputs: int, config: GformerConfig) -> None:
        super().__init__()
        widths, heads = config.widths[::-1], config.heads
        stem = _conv(inputs, widths[0], bias=False)
        self.levels = nn.ModuleList([nn.Sequential(stem, TransformerBlock(widths[0], heads[0]))])
        for level, (before, width) in enumerate(pairwise(widths), 1):
            if level < len(heads):
                halve = _conv(before, width // 4, bias=False), nn.PixelUnshuffle(2)
                self.levels.append(nn.Sequential(*halve, TransformerBlock(width, heads[level])))
            else:
                self.levels.append(ResidualBlock(before, width, double=False))

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for level in self.levels:
            x = level(x)
            features.append(x)
        return features[::-1]


class Modulator(nn.Module):
    """Fig. 1(b): up-path features to a scale and a shift for `outputs` of the prior's channels."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.scale, self.shift = (
            nn.Sequential(_conv(width, width), nn.LeakyReLU(0.2, True), _conv(width, outputs))
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Modulation:
        return Modulation(self.scale(x).add_(1), self.shift(x))


class Gformer(nn.Module):
    """Degraded crops (batch, channels, size, size) in -1..1 to restored ones. Safe in bf16."""

    def __init__(self, config: GformerConfig) -> None:
        super().__init__()
        self.config = config
        prior, widths, packed = config.prior, config.widths, config.prior.packed_channels
        self.encoder = Encoder(packed * (2 if config.residual else 1), config)
        self.refine = nn.Sequential(_conv(widths[0], widths[0]), nn.LeakyReLU(0.2))
        self.to_latents = nn.Linear(16 * widths[0], prior.latent_count * prior.latent_size)
        self.up_path = nn.ModuleList(ResidualBlock(*pair, double=True) for pair in pairwise(widths))
        self.modulators = nn.ModuleList(
            Modulator(width, modulated // 2)
            for width, modulated in zip(widths[1:], prior.widths[1:], strict=True)
        )
        self.to_pyramid = nn.ModuleList(nn.Conv2d(w, prior.channels, 1) for w in widths[1:])
        self.prior = Generator(prior).requires_grad_(False)
        if config.residual:
            self.to_correction = _conv(prior.widths[-1] + widths[-1], packed, bias=False)
            nn.init.zeros_(self.to_correction.weight)

    @torch.no_grad()
    def adopt_prior(self, prior: Generator) -> None:
        """Takes a trained prior, and starts the latents at the middle of its W."""
        self.prior.load_state_dict(prior.state_dict())
        noise = torch.randn(4096, prior.config.latent_size)
        self.to_latents.bias.copy_(prior.map(noise).mean(dim=0).flatten())

    def fold(self, dtype: torch.dtype) -> Self:
        """Does once what each pass would do to the weights. Never train or save it after."""
        for layer in self.modules():
            if isinstance(layer, ModulatedConv):
                layer.fold()
        self.to_latents.to(dtype)
        for name, weight in self.named_parameters():
            if name.endswith("weight") and weight.dim() > 1:
                weight.data = weight.data.to(dtype)
        return self.requires_grad_(False).eval()

    def forward(self, degraded: Tensor) -> Tensor:
        return self.restore(degraded, with_pyramid=False).image

    def restore(self, degraded: Tensor, with_pyramid: bool = True) -> Restoration:
        residual, patch = self.config.residual, self.config.prior.patch
        seen = torch.cat([degraded, _high_pass(degraded)], dim=1) if residual else degraded
        packed = F.pixel_unshuffle(seen, patch).contiguous(memory_format=torch.channels_last)
        skips = self.encoder(packed)
        x = self.refine(skips[0])
        # Casting this one large matrix, and its gradient, costs far more than using it.
        with torch.autocast(x.device.type, enabled=False):
            latents = self.to_latents(x.flatten(1).to(self.to_latents.weight.dtype))
        latents = latents.unflatten(1, (self.config.prior.latent_count, -1))

        modulations, pyramid = [], []
        for level, block in enumerate(self.up_path):
            x = block(x + skips[level])  # Eq. 3
            if residual and level == len(self.up_path) - 1:
                x = x + skips[-1]
            modulations.append(self.modulators[level](x))
            if with_pyramid:
                pyramid.append(self.to_pyramid[level](x).float())

        if not residual:
            return Restoration(self.prior(latents, modulations), pyramid)  # Eq. 4
        drawn = self.prior.features(latents, modulations)[-1]
        # The prior's features have no fixed scale, and would drown the up path's.
        drawn = drawn * torch.rsqrt(drawn.square().mean((1, 2, 3), keepdim=True) + 1e-8).to(x.dtype)
        correction = F.pixel_shuffle(self.to_correction(torch.cat([drawn, x], dim=1)), patch)
        return Restoration(degraded + _CORRECTION_GAIN * correction.float(), pyramid)


def _high_pass(image: Tensor) -> Tensor:
    """Fine detail at an even strength. In a blurred iris it is too faint to survive bf16."""
    mean = image
    for window, padding in (((1, 9), (0, 4)), ((9, 1), (4, 0))):
        mean = F.avg_pool2d(mean, window, 1, padding, count_include_pad=False)
    detail = image - mean
    return detail / (2 * detail.abs().mean((1, 2, 3), keepdim=True) + 1e-3)
