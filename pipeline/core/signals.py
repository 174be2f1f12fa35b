"""SIGTERM and Ctrl-C. The first one ends a stage in good order; more of them change nothing.

A scheduler signals every process of a job, so one request to stop often arrives several times.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_int
from typing import NoReturn

import psutil

SIGNALS = (signal.SIGINT, signal.SIGTERM)


def ignore_signals(*_: object) -> None:
    """Ignores both signals. Loader workers call it too, to last until the stage has saved."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def stop(number: int) -> NoReturn:
    ignore_signals()
    raise SystemExit(128 + number)


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Turns a signal into SystemExit, so that whatever is open gets closed."""
    with _handling(stop):
        yield


@contextmanager
def deferring_signals(received: c_int) -> Iterator[None]:
    """Stores a signal's number in `received`, for the block to poll, and exits after the block."""
    try:
        with _handling(lambda number: setattr(received, "value", number)):
            yield
    finally:
        if received.value:
            ignore_signals()
    if received.value:
        stop(received.value)


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    originals = [signal.signal(number, lambda number, _: handler(number)) for number in SIGNALS]
    try:
        yield
    finally:
        for number, original in zip(SIGNALS, originals, strict=True):
            signal.signal(number, original)


def exit_with_parent() -> None:
    """Ends a process that `multiprocessing` started when its parent ends, even by a kill."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def stop_with_dvc() -> None:
    """Stops this stage if DVC dies, or it would write over the next `dvc repro`'s results."""
    if "DVC_STAGE" in os.environ:
        # DVC is the nearest ancestor without the variable: a shell in between has it too.
        with suppress(psutil.Error, StopIteration):
            parents = psutil.Process().parents()
            dvc = next(parent for parent in parents if "DVC_STAGE" not in parent.environ())
            threading.Thread(target=_stop_after, args=(dvc,), daemon=True).start()


def _stop_after(parent: psutil.Process) -> None:
    while parent in psutil.Process().parents():
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
