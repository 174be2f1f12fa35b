"""StyleGAN2 (Karras and others, 2020): Gformer's prior, and the discriminator of both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.iris.layers import (
    SQRT2,
    Conv,
    Linear,
    ModulatedConv,
    leaky_relu,
    mix_channels,
    upsample,
)

_DETAIL_GAIN = 0.05


@dataclass(frozen=True)
class StyleGAN2Config:
    """`widths` are the channels at 4, 8, 16... px.

    A pixel of the last level holds a square of `patch` x `patch` image pixels, so that a small
    network never works at the image's own size. The authors' network has a patch of 1.
    """

    widths: Sequence[int]
    latent_size: int
    mapping_layers: int
    channels: int
    patch: int

    @property
    def image_size(self) -> int:
        return (2 << len(self.widths)) * self.patch

    @property
    def packed_channels(self) -> int:
        return self.channels * self.patch**2

    @property
    def latent_count(self) -> int:
        return 2 * len(self.widths)


@dataclass(frozen=True)
class Modulation:
    """A channel-split spatial feature transform: Eq. 5 of Gformer."""

    scale: Tensor
    shift: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        kept, changed = x.split([x.shape[1] - self.scale.shape[1], self.scale.shape[1]], dim=1)
        return torch.cat([kept, torch.addcmul(self.shift, changed, self.scale)], dim=1)


class StyledLayer(nn.Module):
    fixed_noise: Tensor

    def __init__(self, inputs: int, outputs: int, latent_size: int, size: int, up: bool) -> None:
        super().__init__()
        self.conv = ModulatedConv(inputs, outputs, latent_size, up)
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.register_buffer("fixed_noise", torch.randn(1, 1, size, size))

    def noise(self, x: Tensor) -> Tensor:
        """Outside training the noise is fixed, so that an image always restores the same way."""
        shape = x.shape[0], 1, *x.shape[2:]
        noise = torch.randn(shape, device=x.device) if self.training else self.fixed_noise
        return noise * self.noise_strength

    def forward(self, x: Tensor, latent: Tensor) -> Tensor:
        x, demodulation = self.conv(x, latent)
        bias, demodulation, noise = (
            (SQRT2 * term).to(x.dtype) for term in (self.bias, demodulation, self.noise(x))
        )
        return leaky_relu(torch.addcmul(bias, x, demodulation).add_(noise))


class ToImage(nn.Module):
    """A modulated 1x1 convolution with no demodulation, added to the level below's image."""

    def __init__(self, inputs: int, outputs: int, latent_size: int) -> None:
        super().__init__()
        self.style = Linear(latent_size, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.gain = 1 / math.sqrt(inputs)

    def forward(self, x: Tensor, latent: Tensor, below: Tensor | None = None) -> Tensor:
        weights = self.weight * self.gain * self.style(latent)[:, None]
        image = mix_channels(weights, x).float() + self.bias
        return image if below is None else image + upsample(below)


class Generator(nn.Module):
    """Maps W+ latents (batch, latent_count, latent_size) to images (batch, channels, n, n)."""

    def __init__(self, config: StyleGAN2Config) -> None:
        super().__init__()
        self.config = config
        latent, first = config.latent_size, config.widths[0]
        self.mapping = nn.ModuleList(
            Linear(latent, latent, lr_scale=0.01) for _ in range(config.mapping_layers)
        )
        self.constant = nn.Parameter(torch.randn(1, first, 4, 4))
        self.layers = nn.ModuleList([StyledLayer(first, first, latent, 4, up=False)])
        for level, (inputs, outputs) in enumerate(pairwise(config.widths)):
            self.layers.append(StyledLayer(inputs, outputs, latent, 8 << level, up=True))
            self.layers.append(StyledLayer(outputs, outputs, latent, 8 << level, up=False))
        self.to_images = nn.ModuleList(
            ToImage(width, config.channels, latent) for width in config.widths
        )
        if config.patch > 1:
            self.to_detail = ToImage(config.widths[-1], config.packed_channels, latent)

    def map(self, noise: Tensor) -> Tensor:
        """Maps Z (batch, latent_size) to W+, with the same latent at every layer."""
        latent = noise * torch.rsqrt(noise.square().mean(dim=1, keepdim=True) + 1e-8)
        for layer in self.mapping:
            latent = leaky_relu(SQRT2 * layer(latent))
        return latent.float()[:, None].repeat(1, self.config.latent_count, 1)

    def features(self, latents: Tensor, modulations: Sequence[Modulation] = ()) -> list[Tensor]:
        """Each level's output. `modulations` act on the levels from 8 px up."""
        x = self.constant.expand(latents.shape[0], -1, -1, -1)
        levels = [self.layers[0](x.contiguous(memory_format=torch.channels_last), latents[:, 0])]
        for level in range(1, len(self.config.widths)):
            x = self.layers[2 * level - 1](levels[-1], latents[:, 2 * level - 1])
            if modulations:
                x = modulations[level - 1](x)
            levels.append(self.layers[2 * level](x, latents[:, 2 * level]))
        return levels

    def forward(self, latents: Tensor, modulations: Sequence[Modulation] = ()) -> Tensor:
        levels = self.features(latents, modulations)
        image: Tensor = self.to_images[0](levels[0], latents[:, 1])
        for level in range(1, len(levels)):
            image = self.to_images[level](levels[level], latents[:, 2 * level + 1], image)
        if (patch := self.config.patch) == 1:
            return image
        # Detail is a faint addition to a smooth upscaling, or the patches would show as a grid.
        detail = F.pixel_shuffle(self.to_detail(levels[-1], latents[:, -1]), patch)
        return F.interpolate(image, scale_factor=patch, mode="bilinear") + _DETAIL_GAIN * detail


class DownBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # The sum of the two branches is divided by √2.
        self.first = Conv(inputs, inputs, 3, SQRT2)
        self.second = Conv(inputs, outputs, 3, 1, down=True)
        self.skip = Conv(inputs, outputs, 1, 1 / SQRT2, down=True)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = leaky_relu(self.second(leaky_relu(self.first(x)))) + self.skip(x)
        return output


class Discriminator(nn.Module):
    """Maps images to logits (batch,), which are higher for those that it takes for real."""

    def __init__(self, config: StyleGAN2Config) -> None:
        super().__init__()
        widths, last = config.widths[::-1], config.widths[0]
        self.patch = config.patch
        self.from_image = Conv(config.packed_channels, widths[0], 1, SQRT2)
        self.blocks = nn.Sequential(*(DownBlock(*pair) for pair in pairwise(widths)))
        self.final = Conv(last + 1, last, 3, SQRT2)
        self.hidden = Linear(16 * last, last)
        self.logit = Linear(last, 1)

    def forward(self, images: Tensor) -> Tensor:
        x = F.pixel_unshuffle(images, self.patch).contiguous(memory_format=torch.channels_last)
        x = self.blocks(leaky_relu(self.from_image(x)))
        x = leaky_relu(self.final(torch.cat([x, minibatch_stddev(x)], dim=1)))
        logits: Tensor = self.logit(leaky_relu(SQRT2 * self.hidden(x.flatten(1))))
        return logits.float().squeeze(1)


def minibatch_stddev(x: Tensor) -> Tensor:
    """One channel that tells how much groups of up to four samples differ."""
    group = next(size for size in (4, 3, 2, 1) if len(x) % size == 0)
    variance = x.float().unflatten(0, (group, -1)).var(dim=0, correction=0)
    deviation = (variance + 1e-8).sqrt().mean((1, 2, 3), keepdim=True)
    return deviation.repeat(group, 1, *x.shape[2:]).to(x.dtype)
