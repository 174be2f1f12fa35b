"""The objectives of StyleGAN2 and of Gformer."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.imagenet import imagenet_normalize
from models.iris.second_order import gradient_penalty
from models.iris.stylegan2 import Generator

_BLOCK_WEIGHTS = (0.1, 0.1, 1.0, 1.0, 1.0)


def generator_loss(fake_logits: Tensor) -> Tensor:
    """The non-saturating logistic loss: Eq. 8 of Gformer."""
    return F.softplus(-fake_logits).mean()


def discriminator_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    return F.softplus(-real_logits).mean() + F.softplus(fake_logits).mean()


def r1_penalty(discriminator: nn.Module, real: Tensor) -> Tensor:
    """Half the squared length of the discriminator's gradient at real images."""
    real = real.detach().requires_grad_()
    with gradient_penalty():
        logits = discriminator(real)
    (gradient,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
    return gradient.square().sum((1, 2, 3)).mean() / 2


class PathLengthPenalty(nn.Module):
    """Eq. 4 of StyleGAN2: a step in W should move the image by the same length everywhere."""

    mean_length: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean_length", torch.zeros(()))

    def forward(self, generator: Generator, latents: Tensor) -> Tensor:
        with gradient_penalty():
            images = generator(latents)
        direction = torch.randn(images.shape, device=images.device) / images.shape[-1]
        (gradient,) = torch.autograd.grad((images * direction).sum(), latents, create_graph=True)
        lengths = gradient.square().sum(dim=2).mean(dim=1).sqrt()
        self.mean_length.lerp_(lengths.detach().mean(), 0.01)
        return (lengths - self.mean_length.clone()).square().mean()


def pyramid_loss(pyramid: Sequence[Tensor], clean: Tensor) -> Tensor:
    """Eq. 9 of Gformer, summed over the levels."""
    losses = [F.l1_loss(level, F.adaptive_avg_pool2d(clean, level.shape[-1])) for level in pyramid]
    return torch.stack(losses).sum()


def normalized_iris_loss(restored: Tensor, clean: Tensor, grid: Tensor, visible: Tensor) -> Tensor:
    """L1 on the visible part of the normalized iris, less the error's local mean along each ring.

    `grid` holds the rubber-sheet points, as (batch, rings, angles, 2) in -1..1. `visible` is
    (batch, 1, rings, angles).
    """

    def angular_mean(values: Tensor) -> Tensor:
        reach = values.shape[-1] // 16
        return F.avg_pool2d(F.pad(values, (reach, reach, 0, 0), "circular"), (1, 2 * reach + 1), 1)

    error = F.grid_sample((restored - clean).mean(1, keepdim=True), grid, align_corners=False)
    detail = error - angular_mean(error * visible) / (angular_mean(visible) + 1e-3)
    return ((detail.abs() * visible).sum((1, 2, 3)) / (visible.sum((1, 2, 3)) + 1)).mean()


class PerceptualLoss(nn.Module):
    """Eq. 7 of Gformer and the Gram style loss, at each VGG block's last convolution, before ReLU.

    `vgg` is the convolutional part of VGG-16 or VGG-19, with its five poolings.
    """

    def __init__(self, vgg: nn.Sequential) -> None:
        super().__init__()
        poolings = [index for index, layer in enumerate(vgg) if isinstance(layer, nn.MaxPool2d)]
        self.taps = [index - 2 for index in poolings]
        # A ReLU that works in place would overwrite the features taken just before it.
        layers = [nn.ReLU() if index - 1 in self.taps else layer for index, layer in enumerate(vgg)]
        self.layers = nn.ModuleList(layers[: self.taps[-1] + 1]).requires_grad_(False)

    def forward(self, restored: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        """The perceptual loss and the style loss."""
        perceptual = style = restored.new_zeros(())
        pairs = zip(_BLOCK_WEIGHTS, self.features(restored), self.features(clean), strict=True)
        for weight, of_restored, of_clean in pairs:
            perceptual = perceptual + weight * (of_restored - of_clean).abs().mean().float()
            style = style + weight * F.l1_loss(_gram(of_restored), _gram(of_clean))
        return perceptual, style

    def features(self, images: Tensor) -> list[Tensor]:
        """Each tap, as (batch, pixels, channels): its order in memory, and so its gradient's."""
        x, features = imagenet_normalize(images), []
        for index, layer in enumerate(self.layers):
            x = layer(x)
            if index in self.taps:
                features.append(x.permute(0, 2, 3, 1).flatten(1, 2))
        return features


def _gram(features: Tensor) -> Tensor:
    return (features.mT @ features).float() / features[0].numel()
