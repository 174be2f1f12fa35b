"""Copies journals to MLflow as runs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, ViewType
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from pipeline.core import paths
from pipeline.core.errors import TransientError
from pipeline.core.journal import Journal, Run
from pipeline.tracking.registry import register
from pipeline.tracking.store import connected, open_client, remote_uri, tracking_uri

FINGERPRINT, _FINISHED, _UNREGISTERED = "fingerprint", "FINISHED", "unregistered"
HASH_OF = "hash of "  # Followed by a path, it names the tag for one of a run's inputs.


def sync() -> Iterator[str]:
    """Publishes every finished run in the workspace, and yields the names that MLflow lacked."""
    for root in sorted(paths.unpublished().glob("[!.]*"), key=os.path.getmtime):
        yield from _sync(root)
        shutil.rmtree(root, ignore_errors=True)
    yield from _sync(Path())


def publish(journal: Journal, stopped: bool, root: Path = Path()) -> bool:
    """Adds what MLflow lacks of a run, found by its fingerprint. Returns whether it lacked any."""
    run = journal.run()
    assert run is not None
    with FileLock(paths.state_folder() / "mlflow.lock"):
        client = open_client(tracking_uri())
        mlflow_run = _find_or_create(client, run)
        run_id = mlflow_run.info.run_id
        # A study's model is registered only when the workspace adopts it as its own result.
        is_trial = run.provenance.study and (paths.study() or root != Path())
        if mlflow_run.info.status == _FINISHED:
            is_active = mlflow_run.info.lifecycle_stage == "active"
            if adopted := _UNREGISTERED in mlflow_run.data.tags and is_active and not is_trial:
                register(client, mlflow_run, run, root / run.weights, _run_name(run))
                client.delete_tag(run_id, _UNREGISTERED)
            return adopted
        _copy_curves(client, mlflow_run, journal)
        logged = {Path(item.path).name for item in client.list_artifacts(run_id, "pictures")}
        for picture in journal.pictures():
            if picture.name not in logged:
                client.log_artifact(run_id, str(picture), "pictures")
        if run.finished is None:
            client.update_run(run_id, "KILLED" if stopped else "RUNNING")
            return True
        if run.report:
            client.log_artifacts(run_id, str(root / run.report), "report")
        if run.model and is_trial:
            client.set_tag(run_id, _UNREGISTERED, "true")
        elif run.model:
            register(client, mlflow_run, run, root / run.weights, _run_name(run))
        # This comes last, so that a run that MLflow shows as finished is complete.
        client.set_terminated(run_id, end_time=round(run.finished * 1000))
        return True


def register_again(run: Run) -> None:
    """Registers a model whose version someone has deleted, which `sync` never does."""
    with FileLock(paths.state_folder() / "mlflow.lock"), connected() as client:
        register(client, _find_or_create(client, run), run, Path(run.weights), _run_name(run))


def run_url(run: Run) -> str:
    """Returns the run's address in MLflow's UI, or an empty string unless a server has the run."""
    if not remote_uri().startswith("http"):
        return ""
    with suppress(MlflowException, ValueError):
        client = open_client(remote_uri())
        experiment = experiment_of(client, run)
        (mlflow_run, *_) = client.search_runs(
            [experiment], f"tags.{FINGERPRINT} = '{run.fingerprint}'"
        )
        address = os.environ.get("BIORESTORE_MLFLOW_PAGE", remote_uri()).rstrip("/")
        return f"{address}/#/experiments/{experiment}/runs/{mlflow_run.info.run_id}"
    return ""


def experiment_of(client: MlflowClient, run: Run) -> str:
    name = "biorestore-" + run.stage.partition("_")[0]
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "active":
            return str(experiment.experiment_id)
        # A deleted experiment takes no runs and keeps its name, which only a live one can change.
        client.restore_experiment(experiment.experiment_id)
        client.rename_experiment(
            experiment.experiment_id, f"{name} (deleted, {experiment.experiment_id})"
        )
        client.delete_experiment(experiment.experiment_id)
    location = (
        None if remote_uri().startswith("http") else (paths.state_folder() / "artifacts").as_uri()
    )
    # Without this tag the UI opens on its pages for language models.
    return client.create_experiment(
        name, location, {"mlflow.experimentKind": "custom_model_development"}
    )


def own_experiments(client: MlflowClient) -> list[str]:
    """Returns the ids of biorestore's experiments, including the deleted ones."""
    experiments = client.search_experiments(ViewType.ALL, filter_string="name LIKE 'biorestore-%'")
    return [experiment.experiment_id for experiment in experiments]


def _sync(root: Path) -> Iterator[str]:
    for folder in sorted((root / paths.RUNS).glob("*")):
        journal = Journal(folder)
        try:
            if (run := journal.run()) and publish(journal, stopped=True, root=root):
                yield _run_name(run)
        except MlflowException as error:
            raise TransientError(
                f"MLflow didn't take {folder} ({error.error_code}): check that the server in "
                "MLFLOW_TRACKING_URI is up, or unset it to use the workspace's own store."
            ) from error


def _run_name(run: Run) -> str:
    return f"{run.stage} · {run.title} · {run.provenance.experiment or run.fingerprint[:6]}"


def _find_or_create(client: MlflowClient, run: Run) -> MlflowRun:
    experiment = experiment_of(client, run)
    mlflow_runs = client.search_runs(
        own_experiments(client), f"tags.{FINGERPRINT} = '{run.fingerprint}'", ViewType.ALL
    )
    # A finished run that someone has deleted stays deleted.
    usable = [
        other
        for other in mlflow_runs
        if other.info.lifecycle_stage == "active" or other.info.status == _FINISHED
    ]
    provenance = run.provenance
    tags = {
        FINGERPRINT: run.fingerprint,
        "stage": run.stage,
        "device": run.device,
        "mlflow.source.name": f"biorestore stage {run.stage}",
        **{f"mlflow.source.git.{name}": value for name, value in provenance.git.items()},
        **{HASH_OF + path: digest for path, digest in provenance.data_hashes.items()},
    }
    mlflow_run = (
        usable[0]
        if usable
        else client.create_run(experiment, round(run.started * 1000), tags, _run_name(run))
    )
    if not mlflow_run.data.params and mlflow_run.info.status != _FINISHED:
        params = [
            Param(f"{section}.{key}", str(value))
            for section, values in provenance.params.items()
            for key, value in values.items()
        ]
        client.log_batch(mlflow_run.info.run_id, params=params)
    return mlflow_run


def _copy_curves(client: MlflowClient, mlflow_run: MlflowRun, journal: Journal) -> None:
    run_id = mlflow_run.info.run_id
    logged = {
        (name, metric.step)
        for name in mlflow_run.data.metrics
        for metric in client.get_metric_history(run_id, name)
    }
    metrics = [
        Metric(point.name, point.value, round(point.time * 1000), point.step)
        for point in journal.points()
        if (point.name, point.step) not in logged
    ]
    client.log_batch(run_id, metrics)
