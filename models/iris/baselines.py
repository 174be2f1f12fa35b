"""Other restorers, for Table I. Each is given its image just as the recipe's Gformer is.

To add one, write a function like these and name it in `BODIES`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.iris.edsr import edsr
from models.iris.gformer import Restoration
from models.iris.packing import corrected, pack
from models.iris.stylegan2 import StyleGAN2Config
from models.library import architecture, start_at_zero


def _unet(inputs: int, outputs: int, small: bool) -> nn.Module:
    """Four levels of residual blocks, with no attention and no normalisation."""
    widths, blocks = ([32, 64, 128, 128], 1) if small else ([64, 128, 256, 512], 2)
    return architecture("DRUNet")(in_nc=inputs, out_nc=outputs, nc=widths, nb=blocks)


def _edsr(inputs: int, outputs: int, small: bool) -> nn.Module:
    return edsr(inputs, outputs, *((48, 8) if small else (64, 16)))


def _rcan(inputs: int, _outputs: int, small: bool) -> nn.Module:
    size = {"n_resgroups": 2, "n_resblocks": 4, "n_feats": 48} if small else {}
    return architecture("RCAN")(scale=1, n_colors=inputs, norm=False, **size)


def _esrgan(inputs: int, outputs: int, small: bool) -> nn.Module:
    size = {"num_filters": 32, "num_blocks": 1} if small else {}
    return architecture("ESRGAN")(in_nc=inputs, out_nc=outputs, scale=1, **size)


# Each keeps the size, ends in a convolution, and gives `outputs` channels or more.
BODIES: dict[str, Callable[[int, int, bool], nn.Module]] = {
    "unet": _unet,
    "edsr": _edsr,
    "rcan": _rcan,
    "esrgan": _esrgan,
}


@dataclass(frozen=True)
class BaselineConfig:
    """Of the `prior` it has only the image's size and packing. Packed images get a small body."""

    body: str
    prior: StyleGAN2Config
    residual: bool


class Baseline(nn.Module):
    """With Gformer's contract, and no pyramid."""

    def __init__(self, config: BaselineConfig) -> None:
        super().__init__()
        self.config, packed = config, config.prior.packed_channels
        inputs = packed * (2 if config.residual else 1)
        self.body = BODIES[config.body](inputs, packed, config.prior.patch > 1)
        if config.residual:
            start_at_zero(self.body)

    def fold(self, _dtype: torch.dtype) -> Self:
        return self.requires_grad_(False).eval()

    def forward(self, degraded: Tensor) -> Tensor:
        prior, residual = self.config.prior, self.config.residual
        packed = self.body(pack(degraded, prior.patch, residual))[:, : prior.packed_channels]
        if residual:
            return corrected(degraded, packed, prior.patch)
        return F.pixel_shuffle(packed, prior.patch).float()

    def restore(self, degraded: Tensor, with_pyramid: bool = False) -> Restoration:
        return Restoration(self(degraded), [])
