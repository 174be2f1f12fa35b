"""A pool of single-threaded processes, for work on one image at a time.

Most of the time for an image goes to small NumPy calls, which hold Python's lock. Threads would
therefore share one core.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.context import SpawnContext, SpawnProcess

import cv2
from threadpoolctl import threadpool_limits

from pipeline.core.signals import exit_with_parent, ignore_signals


class _Worker(SpawnProcess):
    def terminate(self) -> None:
        """A pool that has lost one worker ends the others, which ignore SIGTERM."""
        self.kill()


class _Context(SpawnContext):
    Process = _Worker


def start_workers(processes: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(processes, _Context(), _prepare_worker)


def _prepare_worker() -> None:
    """A worker leaves stop signals to its parent, and ends with it, even if that is killed."""
    ignore_signals()
    exit_with_parent()
    os.environ["OMP_NUM_THREADS"] = "1"
    cv2.setNumThreads(1)
    threadpool_limits(1)
