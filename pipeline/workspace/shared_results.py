"""The recipe and the stages' results, as a site's workspaces share them through the remote."""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.core.stage import Stage
from pipeline.workspace.remote import (
    default_remote,
    dvc_pull,
    dvc_push,
    object_sizes,
    read_listing,
    site_store,
)

_RECIPE = "recipe-v1.json"
_RECIPE_FILE = re.compile(r"params\.yaml|dvc\.lock|data/(raw/)?\w[\w.-]*\.dvc")


def apply_snapshot(files: Mapping[str, str]) -> None:
    """Makes a worker's workspace a copy of the one whose `snapshot` this is, less the data."""
    for pointer in paths.pointers():
        if pointer.as_posix() not in files:
            shutil.rmtree(pointer.with_suffix(""), ignore_errors=True)
            pointer.unlink()
    for name, text in files.items():
        if not _RECIPE_FILE.fullmatch(name):
            raise UserError(
                f"{name} is no part of a recipe: give its name only letters and digits."
            )
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    for folder in (paths.CAPTURES, paths.MORPHABLE_FILES):
        folder.mkdir(parents=True, exist_ok=True)


def publish_recipe(files: Mapping[str, str]) -> None:
    site_store().write(_RECIPE, json.dumps(files).encode())


def published_recipe() -> dict[str, str]:
    """Empty if there is none."""
    return dict(json.loads(site_store().read(_RECIPE)[0] or "{}"))


def require_site_registry() -> None:
    """In a shell without a deployed site's settings, MLflow would be the workspace's own."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and published_recipe():
        raise UserError(
            "This site's runs and models are on its MLflow server: set MLFLOW_TRACKING_URI."
        )


def publish_result(stage: Stage) -> None:
    """Pushes a current stage's outputs, then its lock entry, which others find by fingerprint."""
    dvc_push([stage.name])
    site_store().write(_result_key(stage), json.dumps(_lock()["stages"][stage.name]).encode())


def fetch_result(stage: Stage) -> bool:
    """Brings the stage up to date, if anyone has run it with this code, data and parameters."""
    data, tag = site_store().read(_result_key(stage))
    if not tag:
        return False
    entry, lock = json.loads(data), _lock()
    YAML().dump({**lock, "stages": {**lock["stages"], stage.name: entry}}, paths.LOCK)
    try:
        dvc_pull([stage.name])
    except TransientError:
        YAML().dump(lock, paths.LOCK)
        if _remote_holds([out["md5"] for out in entry["outs"]]):
            raise
        site_store().delete(_result_key(stage))  # `dvc gc --cloud` leaves such notes behind.
        return False
    return True


def _remote_holds(outputs: Sequence[str]) -> bool:
    remote = default_remote()
    assert remote is not None
    held = object_sizes(store := remote.store()).keys()
    folders = (read_listing(store, md5) for md5 in outputs if md5.endswith(".dir"))
    return held >= set(outputs) and all(held >= set(files.values()) for files in folders)


def lock_entries() -> list[Any]:
    return list(_lock()["stages"].values())


def _result_key(stage: Stage) -> str:
    return f"results-v1/{paths.slug(stage.name)}/{stage.fingerprint}.json"


def _lock() -> Any:
    return YAML().load(paths.LOCK) if paths.LOCK.exists() else {"schema": "2.0", "stages": {}}
