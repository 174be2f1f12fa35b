"""Work on every core, with results in order."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, delayed

from pipeline.core.progress import track

T = TypeVar("T")
R = TypeVar("R")
# Starting worker processes costs more than this many items do.
_MAX_SERIAL_ITEMS = 64


def parallel_map(function: Callable[[T], R], items: Sequence[T], label: str = "") -> Iterator[R]:
    """Yields the function's result for each item. With a `label`, it shows progress."""
    run = Parallel(n_jobs=-1 if len(items) > _MAX_SERIAL_ITEMS else 1, return_as="generator")
    # joblib warns of unused tasks when a caller stops early, but that caller reports its own error.
    warnings.filterwarnings("ignore", r"\d+ tasks", UserWarning, "joblib")
    results: Iterator[R] = run(delayed(function)(item) for item in items)
    return track(results, label, len(items)) if label else results
