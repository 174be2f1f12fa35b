"""The input that networks trained on ImageNet expect."""

from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torchvision.transforms.v2.functional import normalize


def imagenet_normalize(images: Tensor) -> Tensor:
    """Converts grey or RGB in -1..1 to what a network trained on ImageNet takes."""
    rgb = ((images + 1) / 2).expand(-1, 3, -1, -1)
    return normalize(rgb, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
