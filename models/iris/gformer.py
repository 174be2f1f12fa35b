"""Gformer (Huang and others), Fig. 1: a Transformer encoder steers a frozen StyleGAN2."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.iris.deconvolution import Deconvolution
from models.iris.layers import ModulatedConv, leaky_relu, upsample
from models.iris.packing import add_residual, input_channels, output_channels, pack
from models.iris.stylegan2 import Generator, Modulation, StyleGAN2Config
from models.iris.transformer import TransformerBlock

# How the encoder steers the prior: a spatial feature transform (SFT) on half its channels, an SFT
# on all of them, or a plain sum.
Steering = Literal["split", "whole", "sum"]


@dataclass(frozen=True)
class GformerConfig:
    """`widths` are the channels of encoder and up path at 4, 8, 16... px, as for the prior.

    `heads` gives one Transformer level each, from the largest down; the smaller levels are
    convolutional. With `residual`, which the authors' network lacks, the encoder also sees the
    input's fine detail amplified, and the output is a correction to the input. `transformer` and
    `steering` are for the ablations of Table II.
    """

    prior: StyleGAN2Config
    widths: Sequence[int]
    heads: Sequence[int]
    residual: bool
    transformer: bool = True
    steering: Steering = "split"
    deconvolution: int = 0  # The size at which it deconvolves first, or 0. It needs `residual`.


@dataclass(frozen=True)
class Restoration:
    image: Tensor
    pyramid: list[Tensor]  # The up path's own images, from the smallest: Eq. 9.


def _conv(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=bias)


class ResidualBlock(nn.Module):
    """Halves the size or, with `up`, doubles it."""

    def __init__(self, inputs: int, outputs: int, up: bool) -> None:
        super().__init__()
        self.up = up
        self.first = _conv(inputs, inputs)
        self.second = _conv(inputs, outputs, stride=1 if up else 2)
        self.skip = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        main = leaky_relu(self.first(x))
        if self.up:
            main, skip = upsample(main), upsample(self.skip(x))
        else:
            skip = self.skip(F.avg_pool2d(x, 2))
        return leaky_relu(self.second(main)) + skip


class ConvolutionBlock(nn.Module):
    """Takes a Transformer block's place, in the ablation without them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _conv(width, width), _conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(leaky_relu(self.first(x)))


class Encoder(nn.Module):
    """Maps a packed image to its features at each level, from 4 px up."""

    def __init__(self, inputs: int, config: GformerConfig) -> None:
        super().__init__()
        widths, heads = config.widths[::-1], config.heads

        def block(level: int) -> nn.Module:
            if config.transformer:
                return TransformerBlock(widths[level], heads[level])
            return ConvolutionBlock(widths[level])

        self.levels = nn.ModuleList([nn.Sequential(_conv(inputs, widths[0], bias=False), block(0))])
        for level, (before, width) in enumerate(pairwise(widths), 1):
            if level < len(heads):
                downsample = _conv(before, width // 4, bias=False), nn.PixelUnshuffle(2)
                self.levels.append(nn.Sequential(*downsample, block(level)))
            else:
                self.levels.append(ResidualBlock(before, width, up=False))

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for level in self.levels:
            x = level(x)
            features.append(x)
        return features[::-1]


class Modulator(nn.Module):
    """Fig. 1(b): maps up-path features to a scale and a shift for one level of the prior."""

    def __init__(self, width: int, steered: int, steering: Steering) -> None:
        super().__init__()
        outputs = steered // 2 if steering == "split" else steered

        def head() -> nn.Module:
            return nn.Sequential(
                _conv(width, width), nn.LeakyReLU(0.2, True), _conv(width, outputs)
            )

        self.scale, self.shift = None if steering == "sum" else head(), head()

    def forward(self, x: Tensor) -> Modulation:
        shift = self.shift(x)
        return Modulation(self.scale(x).add_(1) if self.scale else torch.ones_like(shift), shift)


class Gformer(nn.Module):
    """Restores degraded crops (batch, channels, size, size) in -1..1. It is safe in bf16."""

    def __init__(self, config: GformerConfig) -> None:
        super().__init__()
        self.config = config
        prior, widths, packed = config.prior, config.widths, config.prior.packed_channels
        self.encoder = Encoder(
            input_channels(packed, config.residual, config.deconvolution), config
        )
        self.refine = nn.Sequential(_conv(widths[0], widths[0]), nn.LeakyReLU(0.2))
        self.to_latents = nn.Linear(16 * widths[0], prior.latent_count * prior.latent_size)
        self.up_path = nn.ModuleList(ResidualBlock(*pair, up=True) for pair in pairwise(widths))
        self.modulators = nn.ModuleList(
            Modulator(width, steered, config.steering)
            for width, steered in zip(widths[1:], prior.widths[1:], strict=True)
        )
        self.to_pyramid = nn.ModuleList(nn.Conv2d(w, prior.channels, 1) for w in widths[1:])
        self.prior = Generator(prior).requires_grad_(False)
        if config.residual:
            outputs = output_channels(packed, config.deconvolution)
            self.to_correction = _conv(prior.widths[-1] + widths[-1], outputs, bias=False)
            nn.init.zeros_(self.to_correction.weight)
        self.deconvolution = Deconvolution(config.deconvolution) if config.deconvolution else None

    @torch.no_grad()
    def adopt_prior(self, prior: Generator) -> None:
        """Copies a trained prior's weights, and starts the latents at the mean of its W."""
        self.prior.load_state_dict(prior.state_dict())
        if self.config.residual:  # Turn off the prior's noise, which is texture that no iris has.
            for name, strength in self.prior.named_parameters():
                strength.mul_(not name.endswith("noise_strength"))
        noise = torch.randn(4096, prior.config.latent_size)
        self.to_latents.bias.copy_(prior.map(noise).mean(dim=0).flatten())

    def fold(self, dtype: torch.dtype) -> Self:
        """Precomputes what each pass does to the weights. Never train or save it afterwards."""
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
        changes = self.deconvolution(degraded) if self.deconvolution else None
        skips = self.encoder(pack(degraded, patch, residual, changes))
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
        generated = self.prior.features(latents, modulations)[-1]
        # The prior's features have no fixed scale, and would drown the up path's.
        mean_square = generated.square().mean((1, 2, 3), keepdim=True)
        generated = generated * torch.rsqrt(mean_square + 1e-8).to(x.dtype)
        correction = self.to_correction(torch.cat([generated, x], dim=1))
        return Restoration(add_residual(degraded, correction, patch, changes), pyramid)
