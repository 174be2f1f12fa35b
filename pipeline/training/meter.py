"""Averages the losses and the step times between two points of the training curves."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from pipeline.core.errors import UserError
from pipeline.training.distributed import Rank
from pipeline.training.task import Losses


class Meter:
    def __init__(self, section: str, rank: Rank) -> None:
        self._section, self._rank, self._status = section, rank, ""
        self._losses: dict[str, list[Tensor]] = defaultdict(list)
        self._seconds: dict[str, float] = defaultdict(float)
        self._steps = 0

    @contextmanager
    def timing(self, what: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._seconds[what] += time.monotonic() - started

    def add(self, losses: Losses) -> None:
        for name, loss in losses.items():
            self._losses[name].append(loss)
        self._steps += 1

    def drain(self, done: int) -> dict[str, float]:
        """Returns the means since the last call, and resets. Raises if a loss is not finite."""
        with self.timing("step"):  # Here the host waits for a GPU to catch up.
            shares = torch.stack([torch.stack(values).mean() for values in self._losses.values()])
            self._rank.all_reduce([shares])
            means = dict(zip(self._losses, shares.tolist(), strict=True))
        for name, mean in means.items():
            if not math.isfinite(mean):
                raise self.diverged(f"The {name} loss became {mean}", done)
        self._status = ", ".join(f"{name} {mean:.4g}" for name, mean in means.items())
        point = {f"loss/{name}": mean for name, mean in means.items()}
        point |= {f"seconds/{name}": total / self._steps for name, total in self._seconds.items()}
        if shares.is_cuda:
            point["gigabytes/gpu"] = torch.cuda.max_memory_reserved() / 1e9
        self._losses.clear()
        self._seconds.clear()
        self._steps = 0
        return point

    def diverged(self, what: str, done: int) -> UserError:
        return UserError(f"{what} by step {done}: lower {self._section}.lr.")

    def status(self) -> str:
        return self._status
