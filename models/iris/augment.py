"""Adaptive discriminator augmentation (Karras and others, 2020), for grey images."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TARGET_SIGN = 0.6


class AdaptiveAugment(nn.Module):
    """Applies each transform with a probability that rises while the discriminator overfits.

    `ramp_images` is how many images the probability needs to go from 0 to 1.
    """

    probability: Tensor

    def __init__(self, ramp_images: float) -> None:
        super().__init__()
        self.ramp_images = ramp_images
        self.register_buffer("probability", torch.zeros(()))

    @torch.no_grad()
    def adapt(self, real_logits: Tensor) -> None:
        # Dividing by the largest possible error keeps a small batch from biasing the direction.
        error = (real_logits.sign().mean() - TARGET_SIGN) / (1 - TARGET_SIGN)
        self.probability.add_(error * len(real_logits) / self.ramp_images).clamp_(0, 1)

    def forward(self, images: Tensor) -> Tensor:
        count, size, device = len(images), images.shape[-1], images.device

        def sometimes(values: Tensor) -> Tensor:
            return values * (torch.rand(count, device=device) < self.probability)

        def normal(deviation: float) -> Tensor:
            return sometimes(torch.randn(count, device=device) * deviation)

        def uniform() -> Tensor:
            return torch.rand(count, device=device) * 2 - 1

        mirror = 1 - 2 * sometimes(uniform() < 0)
        quarter_turns = sometimes(torch.randint(4, (count,), device=device))
        angle = quarter_turns * math.pi / 2 + sometimes(uniform() * math.pi)
        zoom, stretch = 2 ** normal(0.2), 2 ** normal(0.2)
        x, y = (
            sometimes((uniform() * size / 8).round() * 2 / size) + normal(0.25) for _ in range(2)
        )
        sx, sy, cos, sin = mirror * zoom * stretch, zoom / stretch, angle.cos(), angle.sin()
        theta = torch.stack([sx * cos, -sy * sin, x, sx * sin, sy * cos, y], dim=1)
        # In bf16 the grid would be off by whole pixels.
        with torch.autocast(device.type, enabled=False):
            grid = F.affine_grid(theta.view(-1, 2, 3), list(images.shape), align_corners=False)
            images = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        brightness, contrast = normal(0.2), 2 ** normal(0.5)
        return (images + brightness.view(-1, 1, 1, 1)) * contrast.view(-1, 1, 1, 1)
