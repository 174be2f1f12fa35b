"""A ResNet that reads a face's coefficients from a small image, and its loss."""

from dataclasses import dataclass

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.face.mesh.coefficients import COUNT, Coefficients
from models.face.mesh.renderer import Render

_LANDMARK_PIXELS = 224  # Deep3DFaceRecon's weights assume this size.


@dataclass(frozen=True)
class RegressorConfig:
    backbone: str
    input_size: int


class Regressor(nn.Module):
    """Faces (batch, 3, any size, the same) in -1..1 to their coefficients."""

    def __init__(self, config: RegressorConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = timm.create_model(config.backbone, num_classes=0, global_pool="")
        width = self.backbone.num_features
        assert isinstance(width, int)
        self.head = nn.Linear(width, COUNT)
        # Training starts from the mean face, facing the camera.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, small: Tensor) -> Coefficients:
        enlarged = F.interpolate(small, self.config.input_size, mode="bicubic")
        # Doubling -1..1 gives about the spread that ImageNet's networks expect.
        features = self.backbone(2 * enlarged).float().mean((2, 3))
        with torch.autocast(small.device.type, enabled=False):
            return Coefficients.from_vector(self.head(features))


def photometric_loss(render: Render, face: Tensor) -> Tensor:
    """The mean distance in RGB (0..1) between the render and the face, over skin."""
    distance = (((render.image - face) / 2).square().sum(dim=1, keepdim=True) + 1e-6).sqrt()
    return (distance * render.skin).sum() / render.skin.sum().clamp(min=1)


def landmark_loss(render: Render, landmarks: Tensor) -> Tensor:
    """The mean squared distance, in pixels of a 224 px image."""
    return ((render.landmarks - landmarks) * _LANDMARK_PIXELS).square().sum(dim=2).mean()


def coefficient_loss(face: Coefficients) -> Tensor:
    groups = ((1.0, face.identity), (0.8, face.expression), (0.017, face.texture))
    return torch.stack(
        [weight * group.square().sum(dim=1).mean() for weight, group in groups]
    ).sum()
