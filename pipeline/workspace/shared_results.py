"""Shares the recipe and the stages' results between a site's workspaces, through the remote."""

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
    """Makes a worker's workspace a copy of the one that gave this `snapshot`, without its data."""
    for pointer in paths.pointers():
        if pointer.as_posix() not in files:
            shutil.rmtree(pointer.with_suffix(""), ignore_errors=True)
            pointer.unlink()
    for name, text in files.items():
        if not _RECIPE_FILE.fullmatch(name):
            raise UserError(
                f"{name} can't be part of a recipe: use only letters and digits in its name."
            )
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    for folder in (paths.CAPTURES, paths.MORPHABLE_FILES):
        folder.mkdir(parents=True, exist_ok=True)


def publish_recipe(files: Mapping[str, str]) -> None:
    site_store().write(_RECIPE, json.dumps(files).encode())


def published_recipe() -> dict[str, str]:
    """Returns the snapshot that was last published, which is empty if there is none."""
    return dict(json.loads(site_store().read(_RECIPE)[0] or "{}"))


def require_site_registry() -> None:
    """Keeps a shell without a deployed site's settings from using the workspace's own MLflow."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and published_recipe():
        raise UserError(
            "This site's runs and models are on its MLflow server: set MLFLOW_TRACKING_URI."
        )


def publish_result(stage: Stage) -> None:
    """Pushes an up-to-date stage's outputs, then its lock entry under its fingerprint."""
    dvc_push([stage.name])
    site_store().write(_result_key(stage), json.dumps(_read_lock()["stages"][stage.name]).encode())


def fetch_result(stage: Stage) -> bool:
    """Fetches a result of the same code, data and parameters. Returns whether there was one."""
    data, tag = site_store().read(_result_key(stage))
    if not tag:
        return False
    entry, lock = json.loads(data), _read_lock()
    YAML().dump({**lock, "stages": {**lock["stages"], stage.name: entry}}, paths.LOCK)
    try:
        dvc_pull([stage.name])
    except TransientError:
        YAML().dump(lock, paths.LOCK)
        if _remote_holds([out["md5"] for out in entry["outs"]]):
            raise
        site_store().delete(_result_key(stage))  # `dvc gc --cloud` leaves the entry behind.
        return False
    return True


def lock_entries() -> list[Any]:
    return list(_read_lock()["stages"].values())


def _remote_holds(outputs: Sequence[str]) -> bool:
    remote = default_remote()
    assert remote is not None
    stored = object_sizes(store := remote.store()).keys()
    folders = (read_listing(store, md5) for md5 in outputs if md5.endswith(".dir"))
    return stored >= set(outputs) and all(stored >= set(files.values()) for files in folders)


def _result_key(stage: Stage) -> str:
    return f"results-v1/{paths.slug(stage.name)}/{stage.fingerprint}.json"


def _read_lock() -> Any:
    return YAML().load(paths.LOCK) if paths.LOCK.exists() else {"schema": "2.0", "stages": {}}
