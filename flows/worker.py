"""A worker: its process, its workspaces, and the flow that runs one stage on it."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock
from prefect import flow
from prefect.client.schemas.objects import State
from prefect.settings import get_current_settings
from prefect.states import Completed, Failed

from flows.local import run_locally
from flows.retries import logging_to_prefect
from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.site.erasure.erase import erase_local_copies
from pipeline.workspace.checkpoint_sync import drop_finished_checkpoints
from pipeline.workspace.graph import describe_stage, plan_stages
from pipeline.workspace.initialization import create_workspace, is_workspace, upgrade_workspace
from pipeline.workspace.params_file import read_params
from pipeline.workspace.remote import Settings, dvc_pull, set_workers_remote
from pipeline.workspace.shared_results import apply_snapshot, publish_result

POOLS = ("cpu", "gpu")
REFUSED = "Refused"  # The state of a stage that no retry would help.
_HOME_VARIABLE = "BIORESTORE_WORKER_HOME"


def has_server() -> bool:
    return bool(get_current_settings().api.url)


def require_servers() -> None:
    if not has_server():
        raise UserError("PREFECT_API_URL isn't set: point it at Prefect's server, with /api.")
    if not os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http"):
        raise UserError("Workers need one registry: point MLFLOW_TRACKING_URI at MLflow's server.")


def serve(pool: str, home: Path) -> NoReturn:
    """Replaces this process with Prefect's process worker.

    A `gpu` worker takes one run at a time. A `cpu` worker has no limit, since flows wait there for
    their stages.
    """
    require_servers()
    os.environ[_HOME_VARIABLE] = str(home.resolve())
    options = ["--pool", pool, "--type", "process", "--install-policy", "never"]
    if pool == "gpu":
        options += ["--limit", "1"]
    os.execv(sys.executable, [sys.executable, "-m", "prefect", "worker", "start", *options])


@contextmanager
def workspace_for(purpose: str, remote: str, settings: Settings) -> Iterator[None]:
    """Enters the worker's workspace for one stage or flow.

    Each has its own, so that they can run side by side and find their checkpoints again.
    """
    home = Path(os.environ[_HOME_VARIABLE])
    folder = home / paths.slug(purpose)
    with FileLock(home / f"{folder.name}.lock"):
        (upgrade_workspace if is_workspace(folder) else create_workspace)(folder)
        with chdir(folder):
            set_workers_remote(remote, settings, home / "cache")
            erase_local_copies([other for other in home.iterdir() if is_workspace(other)])
            yield


@flow(name="stage", flow_run_name="{name}")
def stage(
    name: str,
    remote: str,
    settings: dict[str, Any],
    files: dict[str, str],
    hashes: dict[str, str],
    fingerprint: str,
) -> State[Any]:
    """Runs one stage for another flow, and publishes its result to the remote.

    `files` are that flow's params.yaml, dvc.lock and .dvc files. `hashes` are the stage's inputs as
    that flow sees them.
    """
    try:
        with logging_to_prefect(), workspace_for(name, remote, settings):
            apply_snapshot(files)
            dvc_pull(plan_stages([name])[-1].after)
            local = describe_stage(name, read_params())
            if local.fingerprint != fingerprint:
                differing = {path for path, _ in local.hashes.items() ^ hashes.items()}
                raise UserError(
                    f"This worker's {min(differing, default='dvc.yaml')} isn't the flow's: "
                    "install the same biorestore on both, and track all data with DVC."
                )
            run_locally(name, threading.Event())
            publish_result(local)
            drop_finished_checkpoints([name])
    except UserError as error:
        return Failed(
            message=str(error), name="Failed" if isinstance(error, TransientError) else REFUSED
        )
    return Completed()
