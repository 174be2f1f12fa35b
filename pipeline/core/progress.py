"""Progress: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 20

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_durations: ContextVar[list[float]] = ContextVar("durations")
_listener: ContextVar[Callable[[str], None]] = ContextVar("listener", default=_console.print)


def count_of(number: int, noun: str) -> str:
    """Returns "1 file" or "2 files", for a noun whose plural is regular."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def printable(text: str) -> str:
    """Escapes what could steer a terminal or forge a line, as a name from a camera might."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def log(message: str) -> None:
    _listener.get()(message)


@contextmanager
def logging_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Sends log messages to the listener, in place of the terminal."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def timing_loops() -> Iterator[list[float]]:
    """Gathers the seconds of each tracked loop: the part of a stage that grows with its data."""
    seconds: list[float] = []
    token = _durations.set(seconds)
    try:
        yield seconds
    finally:
        _durations.reset(token)


def track(
    items: Iterable[T], label: str, total: int, status: Callable[[], str] = str
) -> Iterator[T]:
    """Yields the items, and shows how many are done beside what `status` returns."""
    started = time.monotonic()
    yield from _with_progress(items, label, total, status)
    _durations.get([]).append(time.monotonic() - started)


def _with_progress(
    items: Iterable[T], label: str, total: int, status: Callable[[], str]
) -> Iterator[T]:
    if _console.is_terminal:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, TextColumn("{task.fields[status]}"), console=_console) as bar:
            task = bar.add_task(label, total=total, status="")
            for item in items:
                yield item
                bar.update(task, advance=1, status=status())
        return
    started = last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last_line > SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round((now - started) / done * (total - done)))
            log(f"{label}: {done}/{total}, {left} left  {status()}".rstrip())
            last_line = now
