"""Where and how precisely to compute. This is environment: it makes no stage stale."""

import ctypes
import os
import platform
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Self, TypeVar

import torch
import torch.utils.deterministic
from joblib import cpu_count
from torch import nn

from pipeline.core.errors import UserError
from pipeline.core.hardware import has_gpu

M = TypeVar("M", bound=nn.Module)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_LOADERS, _LOADERS_PER_RANK = 14, 4
_WAY_OUT = (
    "install a build of PyTorch for this GPU and driver (pytorch.org lists them), or set "
    "CUDA_VISIBLE_DEVICES= to train on the CPU"
)


def env_int(name: str, default: int) -> int:
    """The whole number in the environment variable BIORESTORE_`name`, or the default."""
    text = os.environ.get(f"BIORESTORE_{name}") or str(default)
    if not text.isdecimal():
        raise UserError(f"BIORESTORE_{name} is {text!r}: set it to a whole number, or unset it.")
    return int(text)


def is_out_of_memory(error: Exception) -> bool:
    signs = "out of memory", "ALLOC_FAILED", "can't allocate memory"
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


@cache
def _take_half_the_cores() -> None:
    """PyTorch's threads wait for each other, so one that shares its core holds them all up.

    The other half is for the other branch, or whatever else runs. Unlike PyTorch's own count,
    joblib's knows a container's CPU limit.
    """
    if not os.environ.get("OMP_NUM_THREADS"):
        torch.set_num_threads(max(1, min(cpu_count() // 2, torch.get_num_threads())))


@cache
def keep_freed_memory() -> None:
    """Stops glibc from returning each large tensor's memory, which the system must clear again."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


@dataclass(frozen=True)
class Device:
    device: torch.device
    bf16: bool

    @classmethod
    def best(cls) -> Self:
        """CUDA when present; bf16 only where the hardware has it, since emulation is slow."""
        precision = os.environ.get("BIORESTORE_PRECISION", "auto")
        if precision not in ("auto", "fp32"):
            raise UserError(f"BIORESTORE_PRECISION is {precision!r}: set it to auto or fp32.")
        if torch.cuda.is_available():
            # Gformer's attention sums over every pixel.
            torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
            device, native = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            device, native = "cpu", torch.cpu._is_avx512_bf16_supported()
        _take_half_the_cores()
        return cls(torch.device(device), native and precision == "auto")

    @classmethod
    def autotuned(cls) -> Self:
        """For training: the best device with a GPU's quickest kernels, which vary between runs."""
        return cls.best()._with_kernels(repeatable=False)

    @classmethod
    def deterministic(cls) -> Self:
        """For all that is stored or measured: the best device, repeatable and with no TF32."""
        return cls.best()._with_kernels(repeatable=True)

    def _with_kernels(self, repeatable: bool) -> Self:
        if self.device.type == "cuda":
            torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = not repeatable
            torch.use_deterministic_algorithms(repeatable, warn_only=True)
            # Filling each new tensor with NaN would double the kernels.
            torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        return self

    def loader_workers(self, ranks: int = 1) -> int:
        """Each rank's loader processes. On a CPU the cores are better spent on the network."""
        if self.device.type == "cpu":
            return env_int("WORKERS", 0)
        wanted = max(_LOADERS_PER_RANK, _LOADERS // ranks)
        return env_int("WORKERS", min(wanted, max(1, cpu_count() // ranks - 2)))

    def processes(self, kept_busy: int = sys.maxsize) -> int:
        """How many train together: by default, one for each GPU that the batch can keep busy."""
        gpus = torch.cuda.device_count() if self.device.type == "cuda" else 0
        count = env_int("PROCESSES", min(gpus, kept_busy)) or 1
        return min(count, gpus or count)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float32

    def autocast(self, cache: bool = True) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=cache)

    def place(self, module: M) -> M:
        """Moves the module to the device, channels-last, and tunes the CPU's allocator."""
        if self.device.type == "cpu":
            keep_freed_memory()
        for weight in module.parameters():
            if weight.dim() == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        return module.to(self.device)

    def __str__(self) -> str:
        cuda = self.device.type == "cuda"
        name = torch.cuda.get_device_name() if cuda else f"CPU, {torch.get_num_threads()} threads"
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"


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
