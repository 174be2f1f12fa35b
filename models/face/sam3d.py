"""SAM3D (Hu and others, 2020), as Table 2 of its supplement lists it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.architectures import zero_init_last_conv
from models.face.mesh.coefficients import Coefficients

PRIOR_CHANNELS, CONDITION_CHANNELS, REDUCTION = 7, 32, 16
_COEFFICIENT_PLANES = 4  # They come first in the prior, before the render's three channels.


@dataclass(frozen=True)
class SAM3DConfig:
    """The authors' network has the `nearest` upsampler and no `residual`.

    For Table 3, `network` names a baseline, and `with_prior=False` gives it a prior of zeros.
    """

    scale: int
    width: int
    condition_width: int
    spatial_blocks: int
    channel_blocks: int
    upsampler: Literal["nearest", "shuffle"]
    residual: bool
    network: str = "sam3d"
    with_prior: bool = True
    mirror_average: bool = False


def assemble_prior(face: Coefficients, rendered: Tensor) -> Tensor:
    """Four planes of coefficients and the rendered face, all in 0..1, at the render's size."""
    return torch.cat([face.as_planes(*rendered.shape[-2:]), (rendered + 1) / 2], dim=1)


class Network(nn.Module, ABC):
    """Super-resolves a face (batch, 3, n, n) in -1..1, given its prior (batch, 7, n, n).

    With `mirror_average`, in evaluation mode, it averages its results for the face and its mirror
    image, whose errors partly cancel (Timofte and others, 2016).
    """

    def __init__(self, config: SAM3DConfig, residual: bool) -> None:
        super().__init__()
        self.config, self.residual = config, residual

    @abstractmethod
    def predict(self, low_res: Tensor, prior: Tensor) -> Tensor:
        """The high-resolution face or, if `residual`, its difference from bicubic upscaling."""

    def forward(self, low_res: Tensor, prior: Tensor) -> Tensor:
        prior = prior if self.config.with_prior else torch.zeros_like(prior)
        high_res = self.predict(low_res, prior).float()
        if self.config.mirror_average and not self.training:
            # Only the render is flipped. The coefficient planes are not an image, and regressing
            # them again from the mirrored face gains nothing.
            planes, rendered = prior[:, :_COEFFICIENT_PLANES], prior[:, _COEFFICIENT_PLANES:]
            mirrored = torch.cat([planes, rendered.flip(3)], dim=1)
            high_res = (high_res + self.predict(low_res.flip(3), mirrored).flip(3)) / 2
        if self.residual:
            return high_res + F.interpolate(low_res, scale_factor=self.config.scale, mode="bicubic")
        return high_res


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _pointwise(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Conv2d(widths[0], widths[1], 1)]
    for inputs, outputs in pairwise(widths[1:]):
        layers += [nn.ReLU(True), nn.Conv2d(inputs, outputs, 1)]
    return nn.Sequential(*layers)


class SpatialFeatureTransform(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = _pointwise(CONDITION_CHANNELS, CONDITION_CHANNELS, width)
        self.shift = _pointwise(CONDITION_CHANNELS, CONDITION_CHANNELS, width)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        return torch.addcmul(self.shift(condition), x, self.scale(condition).add_(1))


class SpatialAttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.transforms = nn.ModuleList(SpatialFeatureTransform(width) for _ in range(2))
        self.convs = nn.ModuleList(_conv(width, width) for _ in range(2))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        hidden = F.relu_(self.convs[0](self.transforms[0](x, condition)))
        x = x + self.convs[1](self.transforms[1](hidden, condition))
        return x


class ChannelAttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv(width, width), nn.ReLU(True), _conv(width, width))
        self.attention = _pointwise(width, width // REDUCTION, width)

    def forward(self, x: Tensor) -> Tensor:
        body = self.body(x)
        # The gradient of `mean` would be written out in full, and not channels-last.
        mean = body.sum((2, 3), keepdim=True) / (body.shape[2] * body.shape[3])
        return torch.addcmul(x, body, self.attention(mean).sigmoid())


class SAM3D(Network):
    def __init__(self, config: SAM3DConfig) -> None:
        super().__init__(config, config.residual)
        width = config.width
        self.condition = _pointwise(
            PRIOR_CHANNELS, *[config.condition_width] * 3, CONDITION_CHANNELS
        )
        self.stem = _conv(3, width)
        self.spatial = nn.ModuleList(
            SpatialAttentionBlock(width) for _ in range(config.spatial_blocks)
        )
        self.last_transform = SpatialFeatureTransform(width)
        self.channel = nn.Sequential(
            *(ChannelAttentionBlock(width) for _ in range(config.channel_blocks)),
            _conv(width, width),
        )
        if config.upsampler == "shuffle":
            last = _conv(width, 3 * config.scale**2)
            self.upsampler = nn.Sequential(last, nn.PixelShuffle(config.scale))
        else:
            last = _conv(width, 3)
            self.upsampler = nn.Sequential()
            for _ in range(round(math.log2(config.scale))):
                self.upsampler += nn.Sequential(
                    nn.Upsample(scale_factor=2), _conv(width, width), nn.ReLU(True)
                )
            self.upsampler += nn.Sequential(_conv(width, width), nn.ReLU(True), last)
        if config.residual:
            zero_init_last_conv(self.upsampler)

    def predict(self, low_res: Tensor, prior: Tensor) -> Tensor:
        condition = self.condition(prior.contiguous(memory_format=torch.channels_last))
        x = stem = self.stem(low_res)
        for block in self.spatial:
            x = block(x, condition)
        x = stem + self.channel(self.last_transform(x, condition))
        high_res: Tensor = self.upsampler(x)
        return high_res
