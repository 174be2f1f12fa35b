"""What this machine has, found without importing PyTorch."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

NVIDIA_DEVICES = Path("/dev")
_HIDDEN = "", "-1", "NoDevFiles"
_WSL_DRIVER = Path("/usr/lib/wsl/lib/libcuda.so")


def has_gpu() -> bool:
    """Whether there is an NVIDIA GPU that isn't hidden, even one that PyTorch can't use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in _HIDDEN:
        return False
    return any(NVIDIA_DEVICES.glob("nvidia[0-9]*")) or _WSL_DRIVER.exists()


def visible_gpus() -> list[str]:
    """The names by which CUDA_VISIBLE_DEVICES can choose among this machine's GPUs."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [] if chosen in _HIDDEN else chosen.split(",")
    if not has_gpu():
        return []
    with suppress(OSError, subprocess.SubprocessError):
        query = "nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"
        return subprocess.check_output(query, text=True, timeout=60).split()
    return ["0"]
