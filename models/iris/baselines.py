"""Other restorers, for Table I of Gformer. Each gets the same input as the recipe's Gformer.

To add one, write a function like these and name it in `BODIES`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.architectures import architecture, zero_init_last_conv
from models.iris.deconvolution import Deconvolution
from models.iris.gformer import Restoration
from models.iris.packing import add_residual, input_channels, output_channels, pack
from models.iris.stylegan2 import StyleGAN2Config


def _unet(inputs: int, outputs: int, small: bool) -> nn.Module:
    """Four levels of residual blocks, with no attention and no normalisation."""
    widths, blocks = ([32, 64, 128, 128], 1) if small else ([64, 128, 256, 512], 2)
    return architecture("DRUNet")(in_nc=inputs, out_nc=outputs, nc=widths, nb=blocks)


class _Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def _edsr(inputs: int, outputs: int, small: bool) -> nn.Module:
    """EDSR (Lim and others, 2017), without its upsampler. spandrel has none."""
    width, blocks = (48, 8) if small else (64, 16)

    def conv(in_channels: int = width, out_channels: int = width) -> nn.Module:
        return nn.Conv2d(in_channels, out_channels, 3, padding=1)

    body = (_Residual(conv(), nn.ReLU(True), conv()) for _ in range(blocks))
    return nn.Sequential(
        conv(in_channels=inputs), _Residual(*body, conv()), conv(out_channels=outputs)
    )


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
    """`prior` gives only the image's size and packing. Packed images get a small body."""

    body: str
    prior: StyleGAN2Config
    residual: bool
    deconvolution: int = 0


class Baseline(nn.Module):
    """A network that is called as Gformer is. It has no prior and no pyramid."""

    def __init__(self, config: BaselineConfig) -> None:
        super().__init__()
        self.config, packed = config, config.prior.packed_channels
        inputs = input_channels(packed, config.residual, config.deconvolution)
        self.outputs = output_channels(packed, config.deconvolution)
        self.body = BODIES[config.body](inputs, self.outputs, config.prior.patch > 1)
        self.deconvolution = Deconvolution(config.deconvolution) if config.deconvolution else None
        if config.residual:
            zero_init_last_conv(self.body)

    def fold(self, _dtype: torch.dtype) -> Self:
        return self.requires_grad_(False).eval()

    def forward(self, degraded: Tensor) -> Tensor:
        prior, residual = self.config.prior, self.config.residual
        changes = self.deconvolution(degraded) if self.deconvolution else None
        packed = self.body(pack(degraded, prior.patch, residual, changes))[:, : self.outputs]
        if residual:
            return add_residual(degraded, packed, prior.patch, changes)
        return F.pixel_shuffle(packed, prior.patch).float()

    def restore(self, degraded: Tensor, with_pyramid: bool = False) -> Restoration:
        return Restoration(self(degraded), [])
