"""Copies a running stage's journal to MLflow from another process, which the stage never needs."""

import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from pipeline.journal import Journal
from pipeline.progress import say

SECONDS_BETWEEN_COPIES = 20
SECONDS_TO_FINISH = 300  # Registering a model exports it to ONNX.
_NOT_PUBLISHED = (
    "MLflow didn't take the run. Nothing is lost: `biorestore sync` publishes it later."
)


@contextmanager
def publishing(folder: Path) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_follow, args=(folder, receiver), daemon=True)
    process.start()
    receiver.close()
    try:
        yield
    finally:
        # The pipe also closes if the stage is killed, so the other process never lingers.
        sender.close()
        process.join(SECONDS_TO_FINISH)
        if process.exitcode != 0:
            process.kill()
            say(_NOT_PUBLISHED)


def _follow(folder: Path, stage: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the stage's to handle.
    journal = Journal(folder)
    while not stage.poll(SECONDS_BETWEEN_COPIES):
        with suppress(Exception):  # The next copy, or the last, makes up for it.
            _copy(journal, stopped=False)
    try:
        _copy(journal, stopped=True)
    except Exception:
        raise SystemExit(1) from None


def _copy(journal: Journal, stopped: bool) -> None:
    if journal.run():
        from pipeline.tracking.runs import publish  # MLflow takes seconds to import.

        publish(journal, stopped)
