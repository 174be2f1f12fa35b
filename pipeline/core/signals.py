"""SIGTERM and Ctrl-C. The first one ends a stage in good order; more of them change nothing.

A scheduler signals every process of a job, so one request to stop often arrives several times.
"""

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
    """Also for helper processes, which must last until the stage has saved."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def stop(number: int) -> NoReturn:
    ignore_signals()
    raise SystemExit(128 + number)


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """By an exception, so that whatever is open is closed."""
    with _handled(stop):
        yield


@contextmanager
def deferring_signals(received: c_int) -> Iterator[None]:
    """Only notes a signal's number, and stops on leaving: the block looks at it in good time."""
    try:
        with _handled(lambda number: setattr(received, "value", number)):
            yield
    finally:
        if received.value:
            ignore_signals()
    if received.value:
        stop(received.value)


@contextmanager
def _handled(handler: Callable[[int], None]) -> Iterator[None]:
    earlier = [signal.signal(number, lambda number, _: handler(number)) for number in SIGNALS]
    try:
        yield
    finally:
        for number, former in zip(SIGNALS, earlier, strict=True):
            signal.signal(number, former)


def stop_with_dvc() -> None:
    """Left alone, a stage would write on where the next `dvc repro` puts its own results."""
    if "DVC_STAGE" in os.environ:
        # Between the two there may be a shell, which has DVC's variable too.
        with suppress(psutil.Error, StopIteration):
            parents = psutil.Process().parents()
            dvc = next(parent for parent in parents if "DVC_STAGE" not in parent.environ())
            threading.Thread(target=_stop_after, args=(dvc,), daemon=True).start()


def _stop_after(parent: psutil.Process) -> None:
    while parent in psutil.Process().parents():
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
