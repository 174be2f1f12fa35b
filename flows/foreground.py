"""Signal handling and a private Prefect server, for a flow that runs from the command line."""

import os
import secrets
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
from prefect import settings

from flows.pages import linking_to_current_ui
from flows.worker import has_server
from pipeline.core import paths
from pipeline.core.signals import SIGNALS, stop
from pipeline.workspace.params_file import read_params

SECONDS_TO_EXIT = 30
PRIVATE_DATABASE = paths.STATE / "prefect.db"


@contextmanager
def in_foreground() -> Iterator[None]:
    read_params()
    # Prefect passes SIGTERM on when it has ended the run. By default that would kill this process
    # on the spot, and leave the temporary server and the helper processes behind.
    signal.signal(signal.SIGTERM, lambda number, _: stop(number))
    with _exiting_in_time(), linking_to_current_ui() if has_server() else _private_server():
        yield


@contextmanager
def _exiting_in_time() -> Iterator[None]:
    """Forces an exit `SECONDS_TO_EXIT` after a signal.

    Prefect would wait for its tasks, even through the pause before a retry. It also replaces the
    signal's handler, but Python writes each signal to the wakeup pipe regardless.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=_exit_after_signal, args=(reader,), daemon=True).start()
    previous_fd = signal.set_wakeup_fd(writer)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous_fd)
        os.close(writer)


def _exit_after_signal(pipe: int) -> None:
    """Kills the process tree without printing, since blocked output may be what holds it up."""
    with os.fdopen(pipe, "rb", buffering=0) as signals:
        while received := signals.read(1):
            if received[0] in SIGNALS:
                time.sleep(SECONDS_TO_EXIT)
                for process in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
                os._exit(128 + received[0])


@contextmanager
def _private_server() -> Iterator[None]:
    """Logs name people, so Prefect's temporary server keeps them here, behind a password."""
    login, database = f"run:{secrets.token_hex()}", paths.state_folder() / PRIVATE_DATABASE.name
    with settings.temporary_settings(
        {
            settings.PREFECT_SERVER_DATABASE_CONNECTION_URL: f"sqlite+aiosqlite:///{database}",
            settings.PREFECT_SERVER_API_AUTH_STRING: login,
            settings.PREFECT_API_AUTH_STRING: login,
        }
    ):
        yield
