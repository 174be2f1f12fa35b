"""A 3D morphable model: a linear model of a face's shape and colour."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.face.mesh.coefficients import EXPRESSION, IDENTITY, TEXTURE, Coefficients

# The five landmarks, each the mean of two of the usual 68: eyes, nose tip, mouth corners, from the
# image's left.
FIVE_OF_68 = ((36, 39), (42, 45), (30, 30), (48, 48), (54, 54))


@dataclass(frozen=True)
class MorphableConfig:
    name: str
    vertices: int
    triangles: int


class MorphableModel(nn.Module):
    """Lengths are decimetres, with x to the image's right, y up and z towards the viewer.

    Colours are 0..1. Bases are (modes, vertices, 3), scaled so that coefficients are N(0, 1).
    Triangles run anticlockwise seen from outside. `skin` weights the photometric loss.
    """

    mean_shape: Tensor
    mean_texture: Tensor
    identity_basis: Tensor
    expression_basis: Tensor
    texture_basis: Tensor
    triangles: Tensor
    landmark_vertices: Tensor
    skin: Tensor

    def __init__(self, config: MorphableConfig) -> None:
        super().__init__()
        self.config = config
        for name, shape in {
            "mean_shape": (config.vertices, 3),
            "mean_texture": (config.vertices, 3),
            "identity_basis": (IDENTITY, config.vertices, 3),
            "expression_basis": (EXPRESSION, config.vertices, 3),
            "texture_basis": (TEXTURE, config.vertices, 3),
            "skin": (config.vertices,),
        }.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("triangles", torch.zeros(config.triangles, 3, dtype=torch.long))
        self.register_buffer("landmark_vertices", torch.zeros(5, 2, dtype=torch.long))

    @classmethod
    def from_parts(cls, name: str, **parts: Tensor) -> Self:
        """Builds a model from its buffers, by name. A basis with too few modes gets zero ones."""
        model = cls(MorphableConfig(name, len(parts["mean_shape"]), len(parts["triangles"])))
        for part, buffer in model.named_buffers():
            if part.endswith("_basis"):
                modes = parts[part][: len(buffer)]
                parts[part] = F.pad(modes, (0, 0, 0, 0, 0, len(buffer) - len(modes)))
        model.load_state_dict(parts)
        return model

    def shape(self, face: Coefficients) -> Tensor:
        """The vertices (batch, vertices, 3), before the pose is applied."""
        identity = torch.tensordot(face.identity, self.identity_basis, dims=1)
        expression = torch.tensordot(face.expression, self.expression_basis, dims=1)
        shape: Tensor = self.mean_shape + identity + expression
        return shape

    def texture(self, face: Coefficients) -> Tensor:
        texture: Tensor = self.mean_texture + torch.tensordot(face.texture, self.texture_basis, 1)
        return texture

    def landmarks(self, vertices: Tensor) -> Tensor:
        """Picks the landmarks (batch, 5, n) from per-vertex values (batch, vertices, n)."""
        return vertices[:, self.landmark_vertices].mean(dim=2)
