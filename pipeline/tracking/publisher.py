"""Copies a running stage's journal to MLflow from another process, so the stage never fails."""

import multiprocessing
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import httpx

from pipeline.core import paths
from pipeline.core.journal import Journal
from pipeline.core.progress import log
from pipeline.core.signals import ignore_signals

SECONDS_BETWEEN_COPIES = 20
SECONDS_TO_ANSWER = 3
_CREDENTIALS = "USERNAME", "PASSWORD"
SECONDS_TO_FINISH, SECONDS_TO_STOP = 300, 5  # Registering a model exports it to ONNX.


@contextmanager
def publishing(journal: Journal) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_publish_until_closed, args=(journal, receiver))
    process.start()
    receiver.close()
    timeout = SECONDS_TO_STOP
    try:
        yield
        timeout = SECONDS_TO_FINISH
    finally:
        # The pipe also closes if the stage is killed, so the other process never lingers.
        sender.close()
        try:
            _wait_for(process, timeout)
        finally:
            process.kill()
    if process.exitcode != 0:
        _keep_for_later(journal)
        log("MLflow didn't take the run: the next stage, or `biorestore sync`, publishes it.")


def _wait_for(process: BaseProcess, seconds: float) -> None:
    """Waits only while the server answers, so a long upload finishes and an outage costs little."""
    deadline = time.monotonic() + seconds
    while process.is_alive() and time.monotonic() < deadline and not _server_hangs():
        process.join(1)


def _server_hangs() -> bool:
    """A refused connection doesn't count, because the publishing process then fails at once."""
    address = os.environ.get("MLFLOW_TRACKING_URI", "").rstrip("/")
    if address.startswith("http"):
        try:
            url = f"{address}/api/2.0/mlflow/experiments/search?max_results=1"
            user, password = (os.environ.get(f"MLFLOW_TRACKING_{key}", "") for key in _CREDENTIALS)
            httpx.get(url, auth=(user, password) if user else None, timeout=SECONDS_TO_ANSWER)
        except httpx.HTTPError as error:
            return isinstance(error, httpx.TimeoutException)
    return False


def _keep_for_later(journal: Journal) -> None:
    """Copies the run's outputs, which the next experiment may replace before MLflow is back."""
    run = journal.run()
    assert run is not None
    kept, partial = (paths.unpublished() / f"{dot}{run.fingerprint}" for dot in ("", "."))
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(journal.folder, partial / paths.journal(run.stage))
    if run.report:
        shutil.copytree(run.report, partial / run.report)
    if run.weights:
        (partial / run.weights).parent.mkdir(exist_ok=True)
        shutil.copyfile(run.weights, partial / run.weights)
    shutil.rmtree(kept, ignore_errors=True)
    partial.rename(kept)


def _publish_until_closed(journal: Journal, pipe: Connection) -> None:
    ignore_signals()
    from pipeline.tracking.runs import publish, sync  # MLflow takes seconds to import.

    caught_up = False
    while True:
        ended = pipe.poll(SECONDS_BETWEEN_COPIES)
        # Earlier runs go first, so that a model's versions keep their order.
        if not caught_up:
            with suppress(Exception):
                list(sync())
                caught_up = True
        try:
            if journal.run():
                publish(journal, stopped=ended)
        except Exception:  # The next copy makes up for it.
            if ended:
                raise SystemExit(1) from None
        if ended:
            return
