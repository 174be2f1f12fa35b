"""Gformer's Transformer block, Fig. 1(a): attention across channels, linear in the pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

EXPANSION = 2.66


def _pointwise_then_depthwise(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 1, bias=False),
        nn.Conv2d(outputs, outputs, 3, padding=1, groups=outputs, bias=False),
    )


class ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ChannelAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = _pointwise_then_depthwise(width, 3 * width)
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.project = nn.Conv2d(width, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, width, height, _ = x.shape
        parts = self.query_key_value(x).reshape(batch, 3, self.heads, width // self.heads, -1)
        query, key, value = parts.unbind(dim=1)
        scores = F.normalize(query, dim=-1) @ F.normalize(key, dim=-1).mT  # Eq. 1
        mixed = (scores * self.temperature).softmax(dim=-1) @ value  # Eq. 2
        mixed = mixed.reshape(batch, width, height, -1)
        projected: Tensor = self.project(mixed.contiguous(memory_format=torch.channels_last))
        return projected


class GatedFeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = int(width * EXPANSION)
        self.expand = _pointwise_then_depthwise(width, 2 * hidden)
        self.project = nn.Conv2d(hidden, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.expand(x).chunk(2, dim=1)
        projected: Tensor = self.project(F.gelu(gate) * value)
        return projected


class TransformerBlock(nn.Module):
    """(batch, width, height, width in pixels) to the same."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.Sequential(ChannelNorm(width), ChannelAttention(width, heads))
        self.feed_forward = nn.Sequential(ChannelNorm(width), GatedFeedForward(width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        x = x + self.feed_forward(x)
        return x
