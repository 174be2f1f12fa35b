"""Registered versions: MLflow's ONNX flavour, with the weights that `restore` reads."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.onnx
import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Run as MlflowRun
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model as Flavours
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from pipeline.core.errors import UserError
from pipeline.core.journal import Run
from pipeline.tracking.model_status import ModelStatus
from pipeline.tracking.store import artifacts_of, open_client, tracking_uri
from pipeline.training.model_file import ModelFile

_FOLDER, _WEIGHTS = "model", "weights.safetensors"
_SERVING_NEEDS = ("mlflow", "numpy", "onnx", "onnxruntime")
_REFERENCE = re.compile(r"(?P<name>[\w.-]+)(@(?P<alias>[\w-]+)|/(?P<number>\d+|latest))")


def register(client: MlflowClient, copy: MlflowRun, run: Run, weights: Path, title: str) -> None:
    run_id = copy.info.run_id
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
    source = f"{copy.info.artifact_uri}/{_FOLDER}"
    client.create_model_version(run.model, source, run_id, tags, description=f"{title}\n\n{notice}")


def _save_flavour(model: ModelFile, folder: Path) -> str:
    """Returns what the model's users must know."""
    from pipeline.tracking.onnx_export import (
        INPUT,  # Only now: it imports PyTorch.
        OUTPUT,
        export_onnx,
        onnx_metadata,
    )

    exported = export_onnx(model)
    inputs, outputs = (
        Schema([TensorSpec(np.dtype(np.uint8), (-1, *shape), name)])
        for name, shape in ((INPUT, exported.input_shape), (OUTPUT, exported.output_shape))
    )
    mlflow.onnx.save_model(
        exported.graph,
        str(folder),
        signature=ModelSignature(inputs, outputs),
        pip_requirements=[f"{name}=={version(name)}" for name in _SERVING_NEEDS],
        onnx_execution_providers=["CPUExecutionProvider"],
        metadata=onnx_metadata(model) | {"notice": exported.graph.doc_string},
        save_as_external_data=False,
    )
    return str(exported.graph.doc_string)


def fetch_model(reference: str, folder: Path) -> ModelFile | None:
    """`gformer@champion`, `gformer/3` or `gformer/latest`; None if the registry has no such."""
    if not (parts := _REFERENCE.fullmatch(reference)):
        raise UserError(
            f"models:/{reference} is no version: write models:/NAME@ALIAS or models:/NAME/NUMBER."
        )
    try:
        client = _existing_registry()
        if not (found := _find_version(client, **parts.groupdict())):
            return None
        name = f"models:/{found.name}/{found.version}"
        if not found.run_id:
            raise UserError(f"{name} wasn't registered by biorestore: name another version.")
        return ModelFile(_download(client, found.run_id, _WEIGHTS, folder), name)
    except MlflowException as error:
        # Never another model in its place: the champion may be there, and differ.
        raise _unanswered(f"models:/{reference}", error) from error


def read_statuses(name: str) -> list[ModelStatus]:
    """Of the versions that the gate has judged or `forget` has marked."""
    try:
        client = _existing_registry()
        return [
            status_of(client, found)
            for found in versions_of(client, name)
            if found.tags.keys() & {"gate", "forgotten"}
        ]
    except MlflowException as error:
        raise _unanswered(f"the versions of {name}", error) from error


def status_of(client: MlflowClient, found: ModelVersion) -> ModelStatus:
    tag = found.tags.get
    digest = tag("sha256") or _recorded_sha256(client, found)
    return ModelStatus(
        found.name, digest, tag("gate", ""), tag("gate.reason", ""), "forgotten" in found.tags
    )


def versions_of(client: MlflowClient, name: str) -> Iterator[ModelVersion]:
    page = client.search_model_versions(f"name = '{name}'", 1000)
    yield from page
    while page.token:
        yield from (
            page := client.search_model_versions(f"name = '{name}'", 1000, None, page.token)
        )


def _recorded_sha256(client: MlflowClient, found: ModelVersion) -> str:
    """Version 0.1.0 put it in the model's metadata only. Empty if its files are gone."""
    digest = ""
    with suppress(MlflowException, OSError), TemporaryDirectory() as folder:
        if found.run_id:
            file = _download(client, found.run_id, "MLmodel", Path(folder))
            digest = (Flavours.load(file).metadata or {}).get("model_sha256", "")
            client.set_model_version_tag(found.name, str(found.version), "sha256", digest)
    return digest


def _existing_registry() -> MlflowClient:
    if (database := tracking_uri().partition("sqlite:///")[2]) and not Path(database).exists():
        raise UserError(f"There is no {database}: correct MLFLOW_TRACKING_URI, or unset it.")
    return open_client(tracking_uri())


def _download(client: MlflowClient, run_id: str, name: str, folder: Path) -> Path:
    if (file := artifacts_of(run_id) / _FOLDER / name).exists():
        return file
    folder.mkdir(exist_ok=True)
    return Path(client.download_artifacts(run_id, f"{_FOLDER}/{name}", str(folder)))


def _unanswered(what: str, error: MlflowException) -> UserError:
    return UserError(
        f"Couldn't get {what} from MLflow ({error.error_code}): check the server in "
        "MLFLOW_TRACKING_URI, or give --model a weights file."
    )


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
