"""Decides which model a command uses: the named one, else the champion, else the workspace's.

The workspace's own model is never the default once the gate has run, or `forget` has marked it.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from biorestore.model_info import ModelInfo
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.progress import log
from pipeline.tracking.model_status import FORGOTTEN, ModelStatus, reason_against, recorded_statuses
from pipeline.training.model_file import ModelFile

REGISTRY = "models:/"
_FINISHED_NETWORKS = "Gformer", "Baseline", "Enlarger"


@dataclass(frozen=True)
class ModelKind:
    """What a branch's finished model is called in the registry and in dvc.yaml."""

    registered: str
    stage: str

    @property
    def champion(self) -> str:
        return f"{REGISTRY}{self.registered}@champion"


def kind_of(branch: str | None, scale: int | None = None) -> ModelKind:
    if branch == "face":
        return ModelKind(f"sam3d-x{scale or 4}", f"face_train@{scale or 4}")
    return ModelKind("gformer", "iris_adapt")


@contextmanager
def resolve_model(
    branch: str | None, named: str | None, scale: int | None = None
) -> Iterator[ModelFile]:
    """Yields the model and logs its origin. A downloaded file lasts as long as the context.

    With no `branch`, the `named` model may be of either.
    """
    kind = kind_of(branch, scale)
    with TemporaryDirectory() as folder:
        model, origin = _find(kind, named, Path(folder))
        if model.metadata.network not in _FINISHED_NETWORKS:
            raise _wrong_model(named, branch, scale)
        check_fits(info := model.info, branch, scale)
        is_fallback = named is None and not model.name.startswith(REGISTRY)
        gated_elsewhere = is_fallback and _sync_with_site(info.branch)
        statuses = _statuses(kind_of(info.branch, info.scale), named)
        reason = FORGOTTEN if _is_in_a_tombstone(model) else reason_against(model.sha256, statuses)
        if is_fallback:
            _require_usable_as_default(
                model, reason, gated_elsewhere or any(s.gate for s in statuses)
            )
        _report(origin, info, reason)
        yield model


def check_fits(info: ModelInfo, branch: str | None, scale: int | None) -> None:
    if branch and info.branch != branch:
        raise UserError(f"{info.name} restores the {info.branch}: name a model for the {branch}.")
    if scale and scale != info.scale:
        raise UserError(f"{info.name} enlarges {info.scale}x: leave --scale out, or name another.")


def report_on_export(named: str, info: ModelInfo) -> None:
    """An exported file is as fit for use as the weights that it was made from."""
    statuses = _statuses(kind_of(info.branch, info.scale), named)
    _report(named, info, reason_against(info.sha256, statuses))


def has_registry() -> bool:
    return bool(os.environ.get("MLFLOW_TRACKING_URI")) or paths.MLFLOW_STORE.exists()


def _wrong_model(named: str | None, branch: str | None, scale: int | None) -> UserError:
    kind = kind_of(branch, scale)
    return UserError(
        f"{named} holds no finished {branch or 'iris or face'} model: "
        f"give one like {paths.weights(kind.stage)} or {REGISTRY}{kind.registered}/1."
    )


def _report(origin: str, info: ModelInfo, reason_against: str) -> None:
    log(f"Model: {origin}")
    if reason_against:
        log(f"Warning about {info.name}: {reason_against}.")
    if info.warning:
        log(f"Warning: {info.warning}")


def _statuses(kind: ModelKind, named: str | None) -> list[ModelStatus]:
    statuses = [status for status in recorded_statuses() if status.model == kind.registered]
    is_file = named is not None and not named.startswith(REGISTRY)
    # The workspace's own MLflow store has no statuses unless `retrain` or `forget` ran here.
    has_no_statuses = not (os.environ.get("MLFLOW_TRACKING_URI") or paths.HAD_LEDGER.exists())
    if not has_registry() or (is_file and has_no_statuses):
        return statuses
    from pipeline.tracking.registry import read_statuses

    try:
        return statuses + read_statuses(kind.registered)
    except UserError:
        if not is_file:
            raise
        log(f"Warning: MLflow didn't say whether the gate or `forget` has ruled out {named}.")
        return statuses


def _sync_with_site(branch: str) -> bool:
    """Updates the cached tombstones, and returns whether another workspace has run the gate.

    A clone can pull weights that its own registry doesn't know.
    """
    if not Path(".dvc").is_dir():
        return False
    from pipeline.site.ledger import read_ledger
    from pipeline.site.tombstones import cache_tombstones
    from pipeline.workspace.remote import site_store
    from pipeline.workspace.shared_results import require_site_registry

    try:
        ledger, _ = read_ledger(site_store())
        if ledger:
            cache_tombstones(ledger)
    except (UserError, OSError):  # Restoring needs neither the remote nor a DVC that works.
        return False
    if branch != "iris":
        return False
    require_site_registry()
    return bool(ledger and any(capture.decided for capture in ledger.captures.values()))


def _is_in_a_tombstone(model: ModelFile) -> bool:
    if not paths.FORGOTTEN.exists():
        return False
    from pipeline.site.tombstones import cached_tombstones

    md5 = hashlib.md5(model.file.read_bytes()).hexdigest()
    return any(md5 in tombstone.trained_on for tombstone in cached_tombstones().values())


def _require_usable_as_default(model: ModelFile, reason: str, has_gate: bool) -> None:
    """Refuses the fallback where there is a gate: a deleted alias may mean a rollback."""
    if has_gate and not reason:
        reason = "here the gate chooses the model"
    if reason:
        raise UserError(
            f"There is no champion, and {model.file} isn't used in its place, since {reason}: "
            f"{'run `biorestore retrain --force`' if has_gate else 'train it again'}, or name a "
            "model with --model."
        )


def _find(kind: ModelKind, named: str | None, folder: Path) -> tuple[ModelFile, str]:
    if named is not None and not named.startswith(REGISTRY):
        if not Path(named).exists():
            raise UserError(f"There is no {named}: name a model's file, or {kind.champion}.")
        if not Path(named).is_file() or named.endswith(".onnx"):
            raise UserError(
                f"{named!r} isn't a weights file: give a .safetensors, or a version such as "
                f"{kind.champion}."
            )
        return ModelFile(Path(named), Path(named).name), named
    if has_registry():
        from pipeline.tracking.registry import fetch_model  # MLflow takes seconds to import.

        reference = named or kind.champion
        if model := fetch_model(reference.removeprefix(REGISTRY), folder):
            return model, model.name if model.name == named else f"{model.name}, as {reference}"
    if named:
        raise UserError(
            f"There is no {named} in the registry: check the name in `biorestore ui`, and run "
            "this in the workspace or with MLFLOW_TRACKING_URI set."
        )
    weights = paths.weights(kind.stage)
    if not weights.exists():
        raise UserError(
            f"This folder has no champion and no {weights}: name a model with --model, or run this "
            f"where `dvc repro {kind.stage}` has run, in a workspace from `biorestore init`."
        )
    return ModelFile(
        weights, weights.name
    ), f"{weights}, this workspace's own, as there is no champion"
