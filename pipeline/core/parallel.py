"""Work on every core, with results in order."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import cv2
import numpy as np
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from pipeline.core.progress import track

T = TypeVar("T")
R = TypeVar("R")
# Starting worker processes costs more than this many items do.
_MAX_SERIAL_ITEMS = 64


def parallel_map(function: Callable[[T], R], items: Sequence[T], label: str = "") -> Iterator[R]:
    """Yields the function's result for each item. With a `label`, it shows progress."""
    jobs = cpu_count() if len(items) > _MAX_SERIAL_ITEMS else 1
    run = Parallel(n_jobs=jobs, return_as="generator")
    task = delayed(partial(_in_worker, function) if jobs > 1 else function)
    # joblib warns of unused tasks when a caller stops early, but that caller reports its own error.
    warnings.filterwarnings("ignore", r"\d+ tasks", UserWarning, "joblib")
    results: Iterator[R] = run(task(item) for item in items)
    return track(results, label, len(items)) if label else results


def map_batches(function: Callable[[T], R], batches: Iterable[Sequence[T]]) -> Iterator[R]:
    """As `parallel_map`, but this process makes each batch while the workers do the one before."""
    under_way: Iterable[R] = ()
    for batch in batches:
        yield from under_way
        under_way = parallel_map(function, batch)
    yield from under_way


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """For work on large arrays, which threads can share, and during which NumPy frees the GIL."""
    if len(items) < 2:
        yield from map(function, items)
        return
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cpu_count()) as threads:
        yield from threads.map(function, items)


def _in_worker(function: Callable[[T], R], item: T) -> R:
    _tune_worker()
    return function(item)


@cache
def _tune_worker() -> None:
    cv2.setNumThreads(1)
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise the system
    # clears them again for each frame, which takes a quarter of the time to segment it.
    np.empty(2**24, np.uint8)
