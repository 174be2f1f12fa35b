"""Copies journals to MLflow as runs."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, ViewType
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from pipeline.core import paths
from pipeline.core.errors import TransientError
from pipeline.core.journal import Journal, Run
from pipeline.metrics.results import SUMMARY
from pipeline.tracking.experiments import experiment_of, own_experiments
from pipeline.tracking.pages import run_page, server_address
from pipeline.tracking.registry import register
from pipeline.tracking.store import connected, open_client, remote_uri, tracking_uri

FINGERPRINT, _FINISHED, _UNREGISTERED = "fingerprint", "FINISHED", "unregistered"
_DESCRIPTION = "mlflow.note.content"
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
            if (summary := root / run.report / SUMMARY).exists():
                client.set_tag(run_id, _DESCRIPTION, _as_markdown(summary.read_text("utf-8")))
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


def run_url(run: Run, artifact: str = "") -> str:
    """Returns the page of a run or of one of its files. It is empty unless a server has the run."""
    if not (address := server_address()):
        return ""
    with suppress(MlflowException, ValueError):
        client = open_client(remote_uri())
        experiment = experiment_of(client, run.stage)
        (mlflow_run, *_) = client.search_runs(
            [experiment], f"tags.{FINGERPRINT} = '{run.fingerprint}'"
        )
        return run_page(address, experiment, mlflow_run.info.run_id, artifact)
    return ""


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
    """MLflow's table shows about 25 characters, so the part that always differs comes early."""
    parts = f"{run.stage} {run.fingerprint[:6]}", run.provenance.experiment, run.title
    return " · ".join(filter(None, parts))


def _as_markdown(summary: str) -> str:
    """The verdict goes above the table, as text that wraps. The last line is a local path."""
    title, *table, verdict, _ = summary.strip().splitlines()
    return "\n\n".join([f"**{title}**", verdict, "\n".join(["```", *table, "```"])])


def _dataset(run: Run) -> DatasetInput:
    """The prepared data that a run read, with the start of DVC's hash of each folder."""
    hashes = run.provenance.data_hashes
    folders = sorted(path for path in hashes if path.startswith("data/"))
    name, digest = run.title.partition(" · ")[0], "+".join(hashes[path][:8] for path in folders)
    source = json.dumps({"uri": ", ".join(folders)})
    return DatasetInput(Dataset(name, digest or "unknown", "local", source))


def _find_or_create(client: MlflowClient, run: Run) -> MlflowRun:
    experiment = experiment_of(client, run.stage)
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
    has_dataset = mlflow_run.inputs and mlflow_run.inputs.dataset_inputs
    if mlflow_run.info.lifecycle_stage == "active" and not has_dataset:
        client.log_inputs(mlflow_run.info.run_id, [_dataset(run)])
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
