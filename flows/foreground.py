"""What surrounds a flow that a command runs."""

import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from prefect import settings

from flows.worker import has_server
from pipeline import paths
from pipeline.recipe import read_params
from pipeline.stopping import stop


@contextmanager
def in_foreground() -> Iterator[None]:
    read_params()
    # Prefect passes SIGTERM on when it has ended the run. By default that would kill this process
    # on the spot, and leave the temporary server and the helper processes behind.
    signal.signal(signal.SIGTERM, lambda number, _: stop(number))
    with nullcontext() if has_server() else _private_server():
        yield


@contextmanager
def _private_server() -> Iterator[None]:
    """Logs name people, so Prefect's temporary server keeps them here, behind a password."""
    login, store = f"run:{secrets.token_hex()}", paths.lasting_state() / "prefect.db"
    with settings.temporary_settings(
        {
            settings.PREFECT_SERVER_DATABASE_CONNECTION_URL: f"sqlite+aiosqlite:///{store}",
            settings.PREFECT_SERVER_API_AUTH_STRING: login,
            settings.PREFECT_API_AUTH_STRING: login,
        }
    ):
        yield
