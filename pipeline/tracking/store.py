"""Where MLflow keeps its runs: on a server, or in the workspace."""

import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from uuid import uuid4

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.core.progress import log

# By default, one call to a server that is down blocks for four minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
# These features are for language models, and would start nine more processes.
os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
os.environ.setdefault("MLFLOW_ENABLE_AI_GATEWAY", "false")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
for _name in ("mlflow", "urllib3.connectionpool"):  # The second warns of each retry.
    logging.getLogger(_name).setLevel(logging.ERROR)


def remote_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI", "")


def tracking_uri() -> str:
    return remote_uri() or f"sqlite:///{_local_store()}"


def has_store() -> bool:
    """Opening a workspace's own store creates it, so a command that only reads asks this first."""
    return bool(remote_uri()) or paths.MLFLOW_STORE.exists()


def stores_in_use() -> list[str]:
    """Includes the workspace's own store, which keeps the runs from before there was a server."""
    local = [f"sqlite:///{_local_store()}"] if _local_store().exists() else []
    return list(dict.fromkeys([*filter(None, [remote_uri()]), *local]))


def artifacts_of(run_id: str) -> Path:
    """Returns a run's folder in the workspace's own store.

    MLflow's record of this path is wrong once the workspace has moved.
    """
    return paths.STATE / "artifacts" / run_id / "artifacts"


def serve(port: int, links: str) -> int:
    """Serves the workspace's store on loopback until it is stopped, and returns the exit status.

    It shows the `links` once it knows that the port is free.
    """
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UserError(f"Can't serve on port {port} ({cause}): choose one with --port.") from None
    log(f"MLflow is starting, and Ctrl-C stops it.\n{links}")
    options = ["--backend-store-uri", tracking_uri(), "--host", "127.0.0.1", "--port", str(port)]
    options += [
        "--artifacts-destination",
        str(paths.state_folder() / "artifacts"),
        "--workers",
        "1",
    ]
    # Without its own process group, it would get Ctrl-C twice and end in tracebacks.
    server = subprocess.Popen([sys.executable, "-m", "mlflow", "server", *options], process_group=0)
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: server.terminate())
    return max(0, server.wait())


@contextmanager
def connected(uri: str = "") -> Iterator[MlflowClient]:
    try:
        yield open_client(uri or tracking_uri())
    except MlflowException as error:
        raise TransientError(
            f"MLflow didn't answer ({error.error_code}): check MLFLOW_TRACKING_URI."
        ) from error


@cache
def open_client(uri: str) -> MlflowClient:
    if not remote_uri():
        _create_store(_local_store())
    return MlflowClient(uri, uri)


def _local_store() -> Path:
    return paths.state_folder() / paths.MLFLOW_STORE.name


def _create_store(store: Path) -> None:
    """Creates the database under a temporary name, because MLflow can't open a half-built one."""
    with FileLock(store.with_suffix(".creating")):
        if not store.exists():
            for abandoned in store.parent.glob("*.partial.db*"):
                abandoned.unlink()
            partial = store.with_name(f"{uuid4().hex}.partial.db")
            MlflowClient(f"sqlite:///{partial}").search_experiments()
            partial.rename(store)
