"""Registers and fetches model versions: MLflow's ONNX flavour, and the weights for `restore`."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.onnx
import numpy as np
import onnx
from mlflow import MlflowClient
from mlflow.entities import Run as MlflowRun
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model as MlflowModel
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from pipeline.core.errors import TransientError, UserError
from pipeline.core.journal import Run
from pipeline.tracking.export_cache import crop_shapes, exported
from pipeline.tracking.model_status import ModelStatus
from pipeline.tracking.store import artifacts_of, open_client, tracking_uri
from pipeline.training.model_file import ModelFile

_FOLDER, _WEIGHTS = "model", "weights.safetensors"
_SERVING_PACKAGES = ("mlflow", "numpy", "onnx", "onnxruntime")
_REFERENCE = re.compile(r"(?P<name>[\w.-]+)(@(?P<alias>[\w-]+)|/(?P<number>\d+|latest))")


def register(
    client: MlflowClient, mlflow_run: MlflowRun, run: Run, weights: Path, title: str
) -> None:
    run_id = mlflow_run.info.run_id
    if client.search_model_versions(f"name = '{run.model}' and run_id = '{run_id}'"):
        return
    model = ModelFile(weights, run.model)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary) / _FOLDER
        notice = _save_flavour(model, folder)
        shutil.copyfile(model.file, folder / _WEIGHTS)
        provenance = asdict(run.provenance)
        for name, text in provenance.pop("files").items():
            (folder / "rebuild" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "rebuild" / name).write_text(text)
        (folder / "provenance.json").write_text(json.dumps(provenance, indent=2))
        client.log_artifacts(run_id, str(folder), _FOLDER)
    if not client.search_registered_models(f"name = '{run.model}'"):
        client.create_registered_model(run.model)
    tags = {
        "fingerprint": run.fingerprint,
        "sha256": model.sha256,
        "sample_data": str(model.metadata.sample_data).lower(),
    }
    source = f"{mlflow_run.info.artifact_uri}/{_FOLDER}"
    client.create_model_version(run.model, source, run_id, tags, description=f"{title}\n\n{notice}")


def find_version(reference: str) -> ModelVersion | None:
    """Looks up `gformer@champion`, `gformer/3` or `gformer/latest`, or returns None if absent."""
    if not (parts := _REFERENCE.fullmatch(reference)):
        raise UserError(
            f"models:/{reference} doesn't name a version: write models:/NAME@ALIAS or "
            "models:/NAME/NUMBER."
        )
    # No other model may be used in its place, because there may be a champion that differs.
    with _registry(f"models:/{reference}") as client:
        return _find_version(client, **parts.groupdict())


def fetch_model(reference: str, folder: Path) -> ModelFile | None:
    """Downloads the version that `find_version` finds."""
    if not (model_version := find_version(reference)):
        return None
    name = f"models:/{model_version.name}/{model_version.version}"
    if not (run_id := model_version.run_id):
        raise UserError(f"{name} wasn't registered by biorestore: name another version.")

    def fetch(file: str) -> Path:
        with _registry(name) as client:
            return _download(client, run_id, file, folder)

    return ModelFile(fetch(_WEIGHTS), name, partial(fetch, "model.onnx"))


def read_statuses(name: str) -> list[ModelStatus]:
    """Returns the statuses of the versions that the gate has judged or `forget` has marked."""
    with _registry(f"the versions of {name}") as client:
        return [
            status_of(client, model_version)
            for model_version in versions_of(client, name)
            if model_version.tags.keys() & {"gate", "forgotten"}
        ]


def status_of(client: MlflowClient, model_version: ModelVersion) -> ModelStatus:
    tag = model_version.tags.get
    digest = tag("sha256") or _recorded_sha256(client, model_version)
    return ModelStatus(
        model_version.name,
        digest,
        tag("gate", ""),
        tag("gate.reason", ""),
        "forgotten" in model_version.tags,
    )


def versions_of(client: MlflowClient, name: str) -> Iterator[ModelVersion]:
    page = client.search_model_versions(f"name = '{name}'", 1000)
    yield from page
    while page.token:
        yield from (
            page := client.search_model_versions(f"name = '{name}'", 1000, None, page.token)
        )


def _save_flavour(model: ModelFile, folder: Path) -> str:
    """Saves the model in MLflow's ONNX flavour, and returns the notice for its users."""
    graph = onnx.load_model_from_string(exported(model))
    inputs, outputs = (
        Schema([TensorSpec(np.dtype(np.uint8), (-1, *shape), name)])
        for name, shape in crop_shapes(graph).items()
    )
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    mlflow.onnx.save_model(
        graph,
        str(folder),
        signature=ModelSignature(inputs, outputs),
        pip_requirements=[f"{name}=={version(name)}" for name in _SERVING_PACKAGES],
        onnx_execution_providers=["CPUExecutionProvider"],
        metadata=metadata | {"notice": graph.doc_string},
        save_as_external_data=False,
    )
    return str(graph.doc_string)


def _recorded_sha256(client: MlflowClient, model_version: ModelVersion) -> str:
    """Reads the hash from the model's metadata, the only place where 0.1.0 put it.

    It is empty if the model's files are gone.
    """
    digest = ""
    with suppress(MlflowException, OSError), TemporaryDirectory() as folder:
        if model_version.run_id:
            file = _download(client, model_version.run_id, "MLmodel", Path(folder))
            digest = (MlflowModel.load(file).metadata or {}).get("model_sha256", "")
            client.set_model_version_tag(
                model_version.name, str(model_version.version), "sha256", digest
            )
    return digest


@contextmanager
def _registry(wanted: str) -> Iterator[MlflowClient]:
    if (database := tracking_uri().partition("sqlite:///")[2]) and not Path(database).exists():
        raise UserError(f"There is no {database}: correct MLFLOW_TRACKING_URI, or unset it.")
    try:
        yield open_client(tracking_uri())
    except MlflowException as error:
        raise TransientError(
            f"Couldn't get {wanted} from MLflow ({error.error_code}): check the server in "
            "MLFLOW_TRACKING_URI, or give --model a file."
        ) from error


def _download(client: MlflowClient, run_id: str, name: str, folder: Path) -> Path:
    if (file := artifacts_of(run_id) / _FOLDER / name).exists():
        return file
    folder.mkdir(exist_ok=True)
    return Path(client.download_artifacts(run_id, f"{_FOLDER}/{name}", str(folder)))


def _find_version(
    client: MlflowClient, name: str, alias: str | None, number: str | None
) -> ModelVersion | None:
    if not client.search_registered_models(f"name = '{name}'"):
        return None
    if alias and not (number := client.get_registered_model(name).aliases.get(alias)):
        return None
    query = f"name = '{name}'" + ("" if number == "latest" else f" and version_number = {number}")
    newest = client.search_model_versions(query, 1, order_by=["version_number DESC"])
    return newest[0] if newest else None
