"""Checks that PyTorch can use this machine's GPUs."""

import warnings

import torch

from pipeline.core.errors import UserError
from pipeline.core.hardware import has_gpu
from pipeline.training.device import Device

_WAY_OUT = (
    "install a build of PyTorch for this GPU and driver (pytorch.org lists them), or set "
    "CUDA_VISIBLE_DEVICES= to train on the CPU"
)


def usable_device() -> Device:
    """Refuses a GPU that PyTorch can't use. An old driver would else mean weeks on the CPU."""
    with warnings.catch_warnings(action="ignore"):
        if has_gpu() and not torch.cuda.is_available():
            raise UserError(
                f"PyTorch {torch.__version__} can't see this machine's GPU: {_WAY_OUT}."
            )
        for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
            try:
                ones = torch.ones(1, 1, 3, 3, device=f"cuda:{index}")
                torch.nn.functional.conv2d(ones, ones).item()
            except RuntimeError as error:
                cause = str(error).splitlines()[0]
                raise UserError(
                    f"PyTorch {torch.__version__} can't use GPU {index} ({cause}): {_WAY_OUT}."
                ) from None
    return Device.best()
