"""The kernel inception distance, on an ImageNet ResNet-18's features in place of Inception's."""

import torch
from torch import Tensor, nn
from torchmetrics.image.kid import poly_mmd

from models.imagenet import imagenet_normalize
from pipeline.training.backbones import KID_BACKBONE, load_backbone


class KernelInceptionDistance(nn.Module):
    """Near zero when two sets of images in -1..1 come from one distribution.

    The backbone differs from the paper's, so its values can't be compared with published ones.
    """

    def __init__(self) -> None:
        super().__init__()
        self.backbone = load_backbone(KID_BACKBONE, num_classes=0).requires_grad_(False)

    def features(self, images: Tensor) -> Tensor:
        features: Tensor = self.backbone.eval()(imagenet_normalize(images.clamp(-1, 1)))
        return features.float()

    def forward(self, real_features: Tensor, fake_features: Tensor) -> float:
        with torch.autocast(real_features.device.type, enabled=False):
            return poly_mmd(real_features, fake_features).item()
