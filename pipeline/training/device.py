"""Where and how precisely to compute. This is environment: it makes no stage stale."""

import ctypes
import os
import platform
from dataclasses import dataclass
from functools import cache
from typing import Self, TypeVar

import torch
from joblib import cpu_count
from torch import nn

from pipeline.core.errors import UserError

M = TypeVar("M", bound=nn.Module)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def env_int(name: str, default: int) -> int:
    """The whole number in the environment variable BIORESTORE_`name`, or the default."""
    text = os.environ.get(f"BIORESTORE_{name}") or str(default)
    if not text.isdecimal():
        raise UserError(f"BIORESTORE_{name} is {text!r}: set it to a whole number, or unset it.")
    return int(text)


def is_out_of_memory(error: RuntimeError) -> bool:
    signs = "out of memory", "ALLOC_FAILED", "can't allocate memory"
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


@cache
def _keep_freed_memory() -> None:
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
            torch.backends.cudnn.benchmark = True
            # Gformer's attention sums over every pixel.
            torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
            device, native = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            device, native = "cpu", torch.cpu._is_avx512_bf16_supported()
        return cls(torch.device(device), native and precision == "auto")

    @classmethod
    def deterministic(cls) -> Self:
        """The best device with autotuning off, so that an image always restores the same way."""
        best = cls.best()
        if best.device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = False
            torch.use_deterministic_algorithms(True, warn_only=True)
        return best

    @property
    def loader_workers(self) -> int:
        """The number of loader processes. On a CPU the cores are better spent on the network."""
        cores = cpu_count() // self.processes
        return env_int("WORKERS", 0 if self.device.type == "cpu" else min(14, max(1, cores - 2)))

    @property
    def processes(self) -> int:
        """The number of processes that train together: by default, one for each visible GPU."""
        gpus = torch.cuda.device_count() if self.device.type == "cuda" else 0
        count = env_int("PROCESSES", gpus) or 1
        return min(count, gpus or count)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def place(self, module: M) -> M:
        """Moves the module to the device, channels-last, and tunes the CPU's allocator."""
        if self.device.type == "cpu":
            _keep_freed_memory()
        for weight in module.parameters():
            if weight.dim() == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        return module.to(self.device)

    def __str__(self) -> str:
        cuda = self.device.type == "cuda"
        name = torch.cuda.get_device_name() if cuda else f"CPU, {torch.get_num_threads()} threads"
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"
