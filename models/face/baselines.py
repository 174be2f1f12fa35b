"""Other super-resolution networks, for Table 3. They take the prior as seven more input channels.

With the authors' `nearest` upsampler they have their published form. With `shuffle` they have the
recipe's width and work at the low resolution throughout, as its SAM3D does.

To add one, write a function like these and name it in `BODIES`.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from models.architectures import architecture, zero_init_last_conv
from models.face.sam3d import PRIOR_CHANNELS, Network, SAM3DConfig

_INPUTS = 3 + PRIOR_CHANNELS


def _conv_stack(config: SAM3DConfig, widths: list[int], kernels: list[int]) -> nn.Module:
    """Convolutions with ReLU between them."""
    shuffled, layers = config.upsampler == "shuffle", nn.Sequential()
    channels = _INPUTS, *widths, 3 * config.scale**2 if shuffled else 3
    for (inputs, outputs), kernel in zip(pairwise(channels), kernels, strict=True):
        convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
        nn.init.kaiming_normal_(convolution.weight)
        layers += nn.Sequential(convolution, nn.ReLU(True))
    if shuffled:
        return nn.Sequential(layers[:-1], nn.PixelShuffle(config.scale))
    return nn.Sequential(nn.Upsample(scale_factor=config.scale, mode="bicubic"), layers[:-1])


def _srcnn(config: SAM3DConfig) -> nn.Module:
    return _conv_stack(config, [64, 32], [5, 3, 3] if config.upsampler == "shuffle" else [9, 5, 5])


def _vdsr(config: SAM3DConfig) -> nn.Module:
    return _conv_stack(config, [config.width] * 19, [3] * 20)


def _rcan(config: SAM3DConfig) -> nn.Module:
    options = {"scale": config.scale, "n_colors": _INPUTS, "n_feats": config.width, "norm": False}
    if config.upsampler == "nearest":
        return architecture("RCAN")(**options)
    blocks = max(1, (config.spatial_blocks + config.channel_blocks) // 2)
    network = architecture("RCAN")(**options, n_resgroups=2, n_resblocks=blocks)
    last = nn.Conv2d(config.width, 3 * config.scale**2, 3, padding=1)
    network.tail = nn.Sequential(last, nn.PixelShuffle(config.scale))
    return network


# Each body upscales, ends in a convolution, and gives three channels or more.
BODIES: dict[str, Callable[[SAM3DConfig], nn.Module]] = {
    "srcnn": _srcnn,
    "vdsr": _vdsr,
    "rcan": _rcan,
}


class Baseline(Network):
    def __init__(self, config: SAM3DConfig) -> None:
        super().__init__(config, config.residual or config.network == "vdsr")
        self.body = BODIES[config.network](config)
        if self.residual:
            zero_init_last_conv(self.body)

    def predict(self, low_res: Tensor, prior: Tensor) -> Tensor:
        inputs = torch.cat([low_res, prior], dim=1).contiguous(memory_format=torch.channels_last)
        high_res: Tensor = self.body(inputs)[:, :3]
        return high_res
