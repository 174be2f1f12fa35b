"""MLflow's copy of the journals, and its registry. The only module that talks to MLflow."""

import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunStatus
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from pipeline import paths
from pipeline.errors import UserError
from pipeline.journal import Journal, Run
from pipeline.progress import say

FINGERPRINT = "fingerprint"
# By default, one call to a server that is down blocks for four minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
# Features for language models, which start nine more processes.
os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
os.environ.setdefault("MLFLOW_ENABLE_AI_GATEWAY", "false")
logging.getLogger("mlflow").setLevel(logging.ERROR)


def remote_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI", "")


def tracking_uri() -> str:
    return remote_uri() or f"sqlite:///{_store() / 'mlflow.db'}"


def serve(port: int) -> int:
    """Serves the workspace's store on loopback until it is told to stop, and returns the status."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UserError(f"Can't serve on port {port} ({cause}): choose one with --port.") from None
    address = f"http://127.0.0.1:{port}/#/experiments?workflowType=machine_learning"
    say(f"MLflow is starting at {address} and Ctrl-C stops it.")
    options = ["--backend-store-uri", tracking_uri(), "--host", "127.0.0.1", "--port", str(port)]
    options += ["--artifacts-destination", str(_store() / "artifacts"), "--workers", "1"]
    # In a group of its own, or it would get Ctrl-C twice and end in tracebacks.
    server = subprocess.Popen([sys.executable, "-m", "mlflow", "server", *options], process_group=0)
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: server.terminate())
    return max(0, server.wait())


def sync() -> Iterator[str]:
    """Publishes every finished run in the workspace, and names those that MLflow lacked."""
    for folder in sorted(paths.RUNS.glob("*")):
        journal = Journal(folder)
        try:
            if (run := journal.run()) and publish(journal, stopped=True):
                yield _name(run)
        except MlflowException as error:
            raise UserError(
                f"MLflow didn't take {folder} ({error.error_code}): check that the server in "
                "MLFLOW_TRACKING_URI is up, or unset it to use the workspace's own store."
            ) from error


def publish(journal: Journal, stopped: bool) -> bool:
    """Adds what MLflow lacks of a run, found by its fingerprint. False if it had it all."""
    run = journal.run()
    assert run is not None
    with FileLock(_store() / "mlflow.lock"):
        client = _client(tracking_uri())
        copy = _find_or_create(client, run)
        run_id = copy.info.run_id
        if copy.info.status == RunStatus.to_string(RunStatus.FINISHED):
            return False
        _copy_curves(client, copy, journal)
        present = {Path(item.path).name for item in client.list_artifacts(run_id, "pictures")}
        for picture in journal.pictures():
            if picture.name not in present:
                client.log_artifact(run_id, str(picture), "pictures")
        if run.finished is None:
            client.update_run(run_id, "KILLED" if stopped else "RUNNING")
            return True
        if run.report:
            client.log_artifacts(run_id, run.report, "report")
        if run.model:
            _register(client, copy, run)
        # Last, so that a finished run is a whole one.
        client.set_terminated(run_id, end_time=round(run.finished * 1000))
        return True


def _store() -> Path:
    """`dvc exp run --temp` works in a copy, and names the real workspace in DVC_ROOT."""
    folder = Path(os.environ.get("DVC_ROOT", ".")).resolve() / paths.STATE
    folder.mkdir(exist_ok=True)
    return folder


@cache
def _client(uri: str) -> MlflowClient:
    return MlflowClient(uri, uri)


def _name(run: Run) -> str:
    return f"{run.stage} · {run.title} · {run.provenance.experiment or run.fingerprint[:6]}"


def _experiment(client: MlflowClient, name: str) -> str:
    if found := client.get_experiment_by_name(name):
        return str(found.experiment_id)
    location = None if remote_uri().startswith("http") else (_store() / "artifacts").as_uri()
    # Without this tag the UI opens on its pages for language models.
    return client.create_experiment(
        name, location, {"mlflow.experimentKind": "custom_model_development"}
    )


def _find_or_create(client: MlflowClient, run: Run) -> MlflowRun:
    experiment = _experiment(client, "biorestore-" + run.stage.partition("_")[0])
    found = client.search_runs([experiment], f"tags.{FINGERPRINT} = '{run.fingerprint}'")
    origin = run.provenance
    tags = {
        FINGERPRINT: run.fingerprint,
        "stage": run.stage,
        "device": run.device,
        "mlflow.source.name": f"biorestore stage {run.stage}",
        **{f"mlflow.source.git.{name}": value for name, value in origin.git.items()},
        **{f"hash of {path}": digest for path, digest in origin.data_hashes.items()},
    }
    copy = (
        found[0]
        if found
        else client.create_run(experiment, round(run.started * 1000), tags, _name(run))
    )
    if not copy.data.params:
        params = [
            Param(f"{section}.{key}", str(value))
            for section, values in origin.params.items()
            for key, value in values.items()
        ]
        client.log_batch(copy.info.run_id, params=params)
    return copy


def _copy_curves(client: MlflowClient, copy: MlflowRun, journal: Journal) -> None:
    run_id = copy.info.run_id
    present = {
        (name, metric.step)
        for name in copy.data.metrics
        for metric in client.get_metric_history(run_id, name)
    }
    metrics = [
        Metric(point.name, point.value, round(point.time * 1000), point.step)
        for point in journal.points()
        if (point.name, point.step) not in present
    ]
    client.log_batch(run_id, metrics)


def _register(client: MlflowClient, copy: MlflowRun, run: Run) -> None:
    if not client.search_registered_models(f"name = '{run.model}'"):
        client.create_registered_model(run.model)
    if client.search_model_versions(f"name = '{run.model}' and run_id = '{copy.info.run_id}'"):
        return
    client.log_artifact(copy.info.run_id, run.weights, "model")
    client.log_dict(copy.info.run_id, asdict(run.provenance), "model/provenance.json")
    tags = {FINGERPRINT: run.fingerprint, "stage": run.stage}
    source = f"{copy.info.artifact_uri}/model"
    client.create_model_version(run.model, source, copy.info.run_id, tags, description=_name(run))
