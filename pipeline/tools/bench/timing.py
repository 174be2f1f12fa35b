"""Medians after a warm-up."""

import time
from collections.abc import Callable
from statistics import median

import torch

from pipeline.training.device import Device

Figures = dict[str, float]
_WARM_UPS, _WARM_UP_SECONDS = 20, 4
_MOST, _SECONDS = 100, 3


def median_seconds(work: Callable[[], object], device: Device, rare: bool = False) -> float:
    """Slow work is warmed up once and timed three times, or only timed once if it is `rare`."""

    def timings(fewest: int, most: int, seconds: float) -> list[float]:
        taken: list[float] = []
        while len(taken) < fewest or (len(taken) < most and sum(taken) < seconds):
            started = time.perf_counter()
            work()
            if device.device.type == "cuda":
                torch.cuda.synchronize()
            taken.append(time.perf_counter() - started)
        return taken

    if not rare:
        timings(1, _WARM_UPS, _WARM_UP_SECONDS)
    return median(timings(1 if rare else 3, _MOST, _SECONDS))
