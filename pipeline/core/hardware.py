"""What this machine has, found without importing PyTorch."""

import os
from pathlib import Path

NVIDIA_DEVICES = Path("/dev")
_WSL_DRIVER = Path("/usr/lib/wsl/lib/libcuda.so")


def has_gpu() -> bool:
    """Whether there is an NVIDIA GPU that isn't hidden, even one that PyTorch can't use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return False
    return any(NVIDIA_DEVICES.glob("nvidia[0-9]*")) or _WSL_DRIVER.exists()
