"""The same networks, run as their authors' code runs them without its CUDA extensions.

The layers here can be read beside the papers' equations. The tests hold the fast layers to them,
and the benchmark measures against them.
"""

from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.face.sam3d import ChannelAttentionBlock, SpatialFeatureTransform
from models.iris.layers import SQRT2, Blur, Conv
from models.iris.stylegan2 import Discriminator, DownBlock, StyledLayer, ToImage, minibatch_stddev
from models.iris.transformer import ChannelAttention, Expansion

M = TypeVar("M", bound=nn.Module)


def _activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.2) * SQRT2


def _upfirdn(x: Tensor, kernel: Tensor, padding: tuple[int, int], factor: int = 1) -> Tensor:
    """Upsamples by inserting zeros, pads, and filters each channel as an image of its own."""
    batch, channels, height, width = x.shape
    stuffed = F.pad(x.reshape(-1, height, 1, width, 1), (0, factor - 1, 0, 0, 0, factor - 1))
    planes = F.pad(stuffed.reshape(-1, 1, height * factor, width * factor), padding * 2)
    filtered = F.conv2d(planes, kernel[None, None])
    return filtered.reshape(batch, channels, *filtered.shape[2:])


def _grouped(x: Tensor, weights: Tensor, up: bool = False) -> Tensor:
    """Convolves each sample with its own weights, given as (batch, outputs, inputs, n, n)."""
    batch, merged = len(x), x.contiguous().flatten(0, 1)[None]
    if up:
        weights = weights.transpose(1, 2).flatten(0, 1)
        merged = F.conv_transpose2d(merged, weights, stride=2, groups=batch)
    else:
        padding = weights.shape[-1] // 2
        merged = F.conv2d(merged, weights.flatten(0, 1), padding=padding, groups=batch)
    return merged[0].unflatten(0, (batch, -1))


class _Blur(Blur):
    def forward(self, x: Tensor) -> Tensor:
        return _upfirdn(x, self.kernel[0, 0], (self.padding, self.padding))


class _Conv(Conv):
    def forward(self, x: Tensor) -> Tensor:
        x, weight = self.blur(x.contiguous()), self.weight * self.gain
        return F.conv2d(x, weight, self.bias, self.stride, self.padding)


class _DownBlock(DownBlock):
    def forward(self, x: Tensor) -> Tensor:
        return (_activate(self.second(_activate(self.first(x)))) + self.skip(x)) / SQRT2


class _Discriminator(Discriminator):
    def forward(self, images: Tensor) -> Tensor:
        x = self.blocks(_activate(self.from_image(F.pixel_unshuffle(images, self.patch))))
        x = _activate(self.final(torch.cat([x, minibatch_stddev(x)], dim=1)))
        return self.logit(_activate(self.hidden(x.flatten(1)))).squeeze(1)


class _StyledLayer(StyledLayer):
    def forward(self, x: Tensor, latent: Tensor) -> Tensor:
        conv = self.conv
        weights = conv.gain * conv.weight * conv.style(latent)[:, None, :, None, None]  # Eq. 1
        weights = weights * torch.rsqrt(weights.square().sum((2, 3, 4), keepdim=True) + 1e-8)
        x = conv.blur(_grouped(x, weights, up=True)) if conv.blur else _grouped(x, weights)
        return _activate(x + self.noise(x) + self.bias)


class _ToImage(ToImage):
    def forward(self, x: Tensor, latent: Tensor, below: Tensor | None = None) -> Tensor:
        weights = self.gain * self.weight * self.style(latent)[:, None]
        image = _grouped(x, weights[..., None, None]) + self.bias
        if below is None:
            return image
        taps = 1 - (torch.arange(4, device=x.device) - 1.5).abs() / 2  # [1, 3, 3, 1] / 4
        below = F.pad(below, (1, 1, 1, 1), mode="replicate")
        return image + _upfirdn(below, taps[:, None] * taps, (0, -1), factor=2)


class _Expansion(Expansion):
    def forward(self, x: Tensor) -> list[Tensor]:
        return list(self.depthwise(self.pointwise(x)).split(self.outputs, dim=1))


class _ChannelAttention(ChannelAttention):
    def forward(self, x: Tensor) -> Tensor:
        parts = self.query_key_value(x)
        query, key, value = (part.flatten(2).unflatten(1, (self.heads, -1)) for part in parts)
        scores = F.normalize(query, dim=-1) @ F.normalize(key, dim=-1).mT  # Eq. 1 of Gformer
        mixed = (scores * self.temperature).softmax(dim=-1) @ value  # Eq. 2
        projected: Tensor = self.project(mixed.reshape(x.shape))
        return projected


class _SpatialFeatureTransform(SpatialFeatureTransform):
    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        return x * (1 + self.scale(condition)) + self.shift(condition)


class _ChannelAttentionBlock(ChannelAttentionBlock):
    def forward(self, x: Tensor) -> Tensor:
        body = self.body(x)
        return x + body * self.attention(F.adaptive_avg_pool2d(body, 1)).sigmoid()


_REFERENCE_LAYERS = (
    *(_Blur, _Conv, _DownBlock, _Discriminator, _StyledLayer, _ToImage),
    *(_Expansion, _ChannelAttention, _SpatialFeatureTransform, _ChannelAttentionBlock),
)


def as_reference(network: M) -> M:
    """Swaps the network's fast layers for the reference ones, in place, and keeps its weights."""
    replacements: dict[type | None, type] = {
        reference.__base__: reference for reference in _REFERENCE_LAYERS
    }
    for layer in network.modules():
        layer.__class__ = replacements.get(type(layer), type(layer))
        if isinstance(layer, nn.Conv2d):  # The reference runs channels-first.
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return network
