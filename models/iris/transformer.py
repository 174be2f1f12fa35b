"""Gformer's Transformer block, Fig. 1(a): attention across channels, linear in the pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.iris.layers import mix_channels

EXPANSION = 2.66
_CHANNEL_BLOCK = 16  # A GPU's tensor cores and ONNX Runtime are quick on multiples of this.


class Expansion(nn.Module):
    """A pointwise and a depthwise convolution, to `parts` tensors of `outputs` channels each.

    On a GPU and in an export, each part ends with `padding` more channels, of zeros.
    """

    def __init__(self, inputs: int, outputs: int, parts: int, padding: int = 0) -> None:
        super().__init__()
        self.outputs, self.padding, total = outputs, padding, outputs * parts
        self.pointwise = nn.Conv2d(inputs, total, 1, bias=False)
        self.depthwise = nn.Conv2d(total, total, 3, padding=1, groups=total, bias=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Convolves part by part, since slices of one channels-last tensor would need copying."""
        padding = self.padding if x.is_cuda or torch.compiler.is_exporting() else 0
        weights = (
            [_pad_channels(part, 0, padding) for part in layer.weight.split(self.outputs)]
            for layer in (self.pointwise, self.depthwise)
        )
        return [
            F.conv2d(F.conv2d(x, pointwise), depthwise, padding=1, groups=len(depthwise))
            for pointwise, depthwise in zip(*weights, strict=True)
        ]


class ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ChannelAttention(nn.Module):
    """Norms, heads and projection all act on the small matrix of scores, not on the pixels."""

    other_head: Tensor

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = Expansion(width, width, 3)
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.project = nn.Conv2d(width, width, 1, bias=False)
        head = torch.arange(width) // (width // heads)
        self.register_buffer("other_head", head[:, None] != head, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.query_key_value(x)
        query, key = (part.permute(0, 2, 3, 1).flatten(1, 2) for part in (query, key))
        query_scale, key_scale = (
            ((part * part).sum(1).float() + 1e-12).rsqrt() for part in (query, key)
        )
        scores = (query.mT @ key) * query_scale[:, :, None] * key_scale[:, None]  # Eq. 1
        scores = (scores.unflatten(1, (self.heads, -1)) * self.temperature).flatten(1, 2)
        attention = scores.masked_fill(self.other_head, -torch.inf).softmax(dim=-1)
        return mix_channels(self.project.weight.flatten(1) @ attention, value)  # Eq. 2


class GatedFeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = int(width * EXPANSION)
        self.expand = Expansion(width, hidden, 2, padding=-hidden % _CHANNEL_BLOCK)
        self.project = nn.Conv2d(hidden, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.expand(x)
        padding = gate.shape[1] - self.project.in_channels
        return F.conv2d(F.gelu(gate) * value, _pad_channels(self.project.weight, 1, padding))


class TransformerBlock(nn.Module):
    """Channel attention, then a gated feed-forward network. It keeps its input's shape."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.Sequential(ChannelNorm(width), ChannelAttention(width, heads))
        self.feed_forward = nn.Sequential(ChannelNorm(width), GatedFeedForward(width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        x = x + self.feed_forward(x)
        return x


def _pad_channels(weight: Tensor, axis: int, count: int) -> Tensor:
    """Appends zeros to a convolution's outputs (axis 0) or inputs (axis 1)."""
    return F.pad(weight, (0, 0) * (3 - axis) + (0, count)) if count else weight
