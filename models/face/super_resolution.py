"""Face super-resolution from end to end: the regressor, the renderer and SAM3D."""

from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor, nn

from models.face.baselines import BODIES, Baseline
from models.face.mesh.coefficients import Coefficients
from models.face.mesh.morphable import MorphableConfig, MorphableModel
from models.face.mesh.renderer import render
from models.face.regressor import Regressor, RegressorConfig
from models.face.sam3d import SAM3D, Network, SAM3DConfig, assemble_prior


def build_network(config: SAM3DConfig) -> Network:
    return Baseline(config) if config.network in BODIES else SAM3D(config)


class PriorRenderer(nn.Module):
    """Maps aligned faces (batch, 3, n, n) in -1..1 to coefficients, and renders of that size."""

    def __init__(self, regressor: Regressor, morphable: MorphableModel, render_size: int) -> None:
        super().__init__()
        self.regressor, self.morphable, self.render_size = regressor, morphable, render_size

    def forward(self, low_res: Tensor) -> tuple[Coefficients, Tensor]:
        face = self.regressor(low_res)
        return face, self.draw(face, low_res.shape[-1])

    def draw(self, face: Coefficients, size: int) -> Tensor:
        """Renders at `render_size` or more, and averages down to `size` to antialias."""
        side = cast(int, torch.sym_max(self.render_size, size))  # An export keeps both cases.
        rendered = render(self.morphable, face, side).image.clamp(-1, 1)
        return _average_down(rendered, size)


def _average_down(images: Tensor, size: int) -> Tensor:
    """Adaptive average pooling as two matrix products, which export to ONNX for any size."""
    side = images.shape[-1]
    cell, pixel = (
        torch.arange(size, device=images.device)[:, None],
        torch.arange(side, device=images.device),
    )
    overlaps = ((pixel + 1) * size > cell * side) & (pixel * size < (cell + 1) * side)
    with torch.autocast(images.device.type, enabled=False):
        weights = overlaps.float() / overlaps.sum(dim=1, keepdim=True)
        return weights @ images @ weights.T


@dataclass(frozen=True)
class FaceSuperResolverConfig:
    regressor: RegressorConfig
    morphable: MorphableConfig
    render_size: int
    sam3d: SAM3DConfig


class FaceSuperResolver(nn.Module):
    """Super-resolves aligned faces (batch, 3, n, n) in -1..1 by `config.sam3d.scale`."""

    stored_name = "Enlarger"  # The name that weights files store, which must never change.

    def __init__(self, config: FaceSuperResolverConfig) -> None:
        super().__init__()
        self.config = config
        self.prior = PriorRenderer(
            Regressor(config.regressor), MorphableModel(config.morphable), config.render_size
        )
        self.sam3d = build_network(config.sam3d)

    @classmethod
    def from_parts(cls, prior: PriorRenderer, sam3d: Network) -> Self:
        parts = prior.regressor.config, prior.morphable.config, prior.render_size, sam3d.config
        resolver = cls(FaceSuperResolverConfig(*parts))
        resolver.prior, resolver.sam3d = prior, sam3d
        return resolver

    def forward(self, low_res: Tensor) -> Tensor:
        high_res: Tensor = self.sam3d(low_res, assemble_prior(*self.prior(low_res)))
        return high_res
