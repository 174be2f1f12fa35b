"""A loss on a pretrained network's features, which keeps what a recogniser reads in a face.

The mean of all the faces that fit a poor image has the least error, but it resembles everyone.
"""

from typing import Self

import torch
from torch import Tensor, nn

from models.imagenet import imagenet_normalize


class FeatureLoss(nn.Module):
    """`backbone` maps images to a list of feature maps, as timm's do with `features_only`."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """The backbone's batch normalisation keeps its pretrained statistics."""
        return self

    def forward(self, restored: Tensor, sharp: Tensor) -> Tensor:
        """The logarithm of each face's mean squared error in the features, as (batch,)."""
        errors = (self._features(restored) - self._features(sharp)).float().square()
        return (errors.mean((1, 2, 3)) + 1e-4).log()

    def _features(self, images: Tensor) -> Tensor:
        inputs = imagenet_normalize(images).contiguous(memory_format=torch.channels_last)
        features: Tensor = self.backbone(inputs)[-1]
        return features
