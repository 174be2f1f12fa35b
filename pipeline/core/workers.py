"""A pool of single-threaded processes, for work on one image at a time.

Most of the time for an image goes to small NumPy calls, which hold Python's lock. Threads would
therefore share one core.
"""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.context import SpawnContext, SpawnProcess

import cv2
from threadpoolctl import threadpool_limits

from pipeline.core.signals import ignore_signals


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
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.environ["OMP_NUM_THREADS"] = "1"
    cv2.setNumThreads(1)
    threadpool_limits(1)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
