"""Times a piece of work: the median of several runs, after a warm-up."""

import time
from collections.abc import Callable
from statistics import median

import torch

from pipeline.training.device import Device

Figures = dict[str, float]
_MAX_WARM_UPS, _WARM_UP_SECONDS = 20, 4
_MAX_RUNS, _MAX_SECONDS = 100, 3


def median_seconds(work: Callable[[], object], device: Device, rare: bool = False) -> float:
    """Slow work is warmed up once and timed three times, or only timed once if it is `rare`."""

    def timings(min_runs: int, max_runs: int, seconds: float) -> list[float]:
        durations: list[float] = []
        while len(durations) < min_runs or (len(durations) < max_runs and sum(durations) < seconds):
            started = time.perf_counter()
            work()
            if device.device.type == "cuda":
                torch.cuda.synchronize()
            durations.append(time.perf_counter() - started)
        return durations

    if not rare:
        timings(1, _MAX_WARM_UPS, _WARM_UP_SECONDS)
    return median(timings(1 if rare else 3, _MAX_RUNS, _MAX_SECONDS))
