"""The 239 numbers that describe a face (section 6 of SAM3D's supplement)."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

IDENTITY, EXPRESSION, TEXTURE, LIGHT, POSE = 80, 64, 80, 9, 6
COUNT = IDENTITY + EXPRESSION + TEXTURE + LIGHT + POSE


@dataclass(frozen=True)
class Coefficients:
    """Each field is (batch, its count). All zeros is the mean face, seen head-on in even light.

    `pose` is pitch, yaw and roll in radians, then a shift right, up and towards the camera.
    """

    identity: Tensor
    expression: Tensor
    texture: Tensor
    light: Tensor
    pose: Tensor

    @classmethod
    def from_vector(cls, vector: Tensor) -> Self:
        return cls(*vector.split([IDENTITY, EXPRESSION, TEXTURE, LIGHT, POSE], dim=1))

    def as_vector(self) -> Tensor:
        return torch.cat([self.identity, self.expression, self.texture, self.light, self.pose], 1)

    def as_planes(self, height: int, width: int) -> Tensor:
        """(batch, 4, height, width): each group as a square, padded with zeros, scaled to 0..1."""
        groups = self.identity, self.expression, self.texture, torch.cat([self.light, self.pose], 1)
        planes = []
        for group in groups:
            side = math.ceil(math.sqrt(group.shape[1]))
            square = F.pad(group, (0, side**2 - group.shape[1])).unflatten(1, (side, side))
            planes.append(F.pad(square, (0, width - side, 0, height - side)))
        stacked = torch.stack(planes, dim=1)
        low, high = stacked.amin((2, 3), keepdim=True), stacked.amax((2, 3), keepdim=True)
        return (stacked - low) / (high - low).clamp(min=1e-8)
