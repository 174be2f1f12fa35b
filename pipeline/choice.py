"""Which model a command uses: the one named, else the champion, else the workspace's own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline import paths
from pipeline.errors import UserError
from pipeline.progress import say
from pipeline.restoring.model import Model

_REGISTRY = "models:/"


@dataclass(frozen=True)
class Kind:
    """What a branch's finished model is called in the registry, in dvc.yaml and in its file."""

    registered: str
    stage: str
    networks: tuple[str, ...]


def kind_of(branch: str, scale: int) -> Kind:
    if branch == "iris":
        return Kind("gformer", "iris_adapt", ("Gformer", "Baseline"))
    return Kind(f"sam3d-x{scale}", f"face_train@{scale}", ("Enlarger",))


@contextmanager
def chosen_model(branch: str, named: str | None, scale: int | None = None) -> Iterator[Model]:
    """Says which it is. A registered version's file lasts as long as the context."""
    kind = kind_of(branch, scale or 4)
    with TemporaryDirectory() as folder:
        model, origin = _find(kind, named, Path(folder))
        if model.about.network not in kind.networks:
            raise UserError(
                f"{named} holds no finished {branch} model: "
                f"give one like {paths.weights(kind.stage)} or {_REGISTRY}{kind.registered}/1."
            )
        if scale and scale != (own := model.about.config["sam3d"]["scale"]):
            raise UserError(f"{model.name} enlarges {own}x: leave --scale out, or name another.")
        say(f"Model: {origin}")
        if model.warning:
            say(f"Warning: {model.warning}")
        yield model


def _find(kind: Kind, named: str | None, folder: Path) -> tuple[Model, str]:
    if named is not None and not named.startswith(_REGISTRY):
        if not Path(named).is_file() or named.endswith(".onnx"):
            raise UserError(
                f"{named!r} is no weights file: give a .safetensors, or a version such as "
                f"{_REGISTRY}{kind.registered}@champion."
            )
        return Model(Path(named), Path(named).name), named
    if os.environ.get("MLFLOW_TRACKING_URI") or paths.MLFLOW_STORE.exists():
        from pipeline.tracking.registry import fetch_model  # MLflow takes seconds to import.

        reference = named or f"{_REGISTRY}{kind.registered}@champion"
        if model := fetch_model(reference.removeprefix(_REGISTRY), folder):
            return model, model.name if model.name == named else f"{model.name}, as {reference}"
    if named:
        raise UserError(
            f"There is no {named} in the registry: check the name in `biorestore ui`, and run "
            "this in the workspace or with MLFLOW_TRACKING_URI set."
        )
    own = paths.weights(kind.stage)
    if not own.exists():
        raise UserError(
            f"This folder has no champion and no {own}: name a model with --model, or run this "
            f"where `dvc repro {kind.stage}` has run, in a workspace from `biorestore init`."
        )
    return Model(own, own.name), f"{own}, this workspace's own, as there is no champion"
