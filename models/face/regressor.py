"""A ResNet that regresses a face's coefficients from a low-resolution image, and its losses."""

from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import timm
import torch
import torch.nn.functional as F
from timm.models.resnet import BasicBlock
from torch import Tensor, nn

from models.face.mesh.coefficients import (
    COUNT,
    EXPRESSION,
    IDENTITY,
    LIGHT,
    POSE,
    TEXTURE,
    Coefficients,
)
from models.face.mesh.renderer import Render

SMALL = "small"
_SMALL_FEATURES = 256
# How fast each output moves. Unscaled, updates overshoot light and pose, and the many modes of
# shape bend the face towards its landmarks before the pose can turn it.
_SPREADS = [0.2] * (IDENTITY + EXPRESSION) + [1.0] * TEXTURE + [0.05] * LIGHT
_SPREADS += [0.1, 0.3, 0.05, 0.05, 0.05, 0.3]
_LANDMARK_PIXELS = 224  # Deep3DFaceRecon's weights assume this size.


@dataclass(frozen=True)
class RegressorConfig:
    backbone: str  # A timm ResNet, or `SMALL`.
    input_size: int


class Regressor(nn.Module):
    """Maps square faces (batch, 3, n, n) in -1..1, of any size, to their coefficients."""

    typical: Tensor
    spreads: Tensor

    def __init__(self, config: RegressorConfig) -> None:
        super().__init__()
        self.config = config
        if config.backbone == SMALL:
            self.backbone, width = _small_resnet(), _SMALL_FEATURES
        else:
            self.backbone = timm.create_model(config.backbone, num_classes=0)
            width = cast(int, self.backbone.num_features)
        # The head predicts an offset from a typical face, and starts at zero.
        self.head = nn.Linear(width, COUNT)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("typical", torch.zeros(COUNT))
        self.register_buffer("spreads", torch.tensor(_SPREADS), persistent=False)

    def start_from(self, pose: Tensor) -> None:
        """Sets the starting prediction to the mean face in this pose, of shape (6,)."""
        self.typical[-POSE:] = pose

    def forward(self, low_res: Tensor) -> Coefficients:
        upscaled = F.interpolate(low_res, self.config.input_size, mode="bicubic")
        # Doubling -1..1 gives about the spread that ImageNet's networks expect.
        features = self.backbone(2 * upscaled).float()
        with torch.autocast(low_res.device.type, enabled=False):
            offset = self.head(features) * self.spreads
        return Coefficients.from_vector(self.typical + offset)


def _small_resnet() -> nn.Module:
    """A small backbone. It keeps a 4x4 grid, since global pooling would hide where the face is."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, 16, 32, 64, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), BasicBlock(outputs, outputs)] if outputs == 64 else [nn.ReLU()]
    to_features = nn.Linear(16 * 64, _SMALL_FEATURES, bias=False), nn.BatchNorm1d(_SMALL_FEATURES)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), *to_features)


def photometric_loss(render: Render, face: Tensor) -> Tensor:
    """The mean distance in RGB (0..1) between the render and the face, over skin."""
    distance = (((render.image - face) / 2).square().sum(dim=1, keepdim=True) + 1e-6).sqrt()
    return (distance * render.skin).sum() / render.skin.sum().clamp(min=1)


def landmark_loss(predicted: Tensor, landmarks: Tensor) -> Tensor:
    """The mean squared distance, in pixels of a 224 px image."""
    return ((predicted - landmarks) * _LANDMARK_PIXELS).square().sum(dim=2).mean()


def coefficient_loss(face: Coefficients) -> Tensor:
    """A weighted L2 penalty, which keeps the face near the morphable model's mean."""
    groups = ((1.0, face.identity), (0.8, face.expression), (0.017, face.texture))
    return torch.stack(
        [weight * group.square().sum(dim=1).mean() for weight, group in groups]
    ).sum()
