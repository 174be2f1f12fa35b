"""What workspaces share through the DVC remote: data, stages' results, and the recipe."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline import paths
from pipeline.errors import PassingError, UserError
from pipeline.graph import open_repository
from pipeline.stage import Stage
from pipeline.storage import S3Store, Store, open_store

REMOTE = "site"
_RECIPE = "recipe-v1.json"
_TRAVELS = re.compile(r"params\.yaml|dvc\.lock|data/(raw/)?\w[\w.-]*\.dvc")


def remote_address() -> str:
    """Of DVC's default remote; empty if there is none."""
    return _remote_settings().get("url", "")


def _remote_settings() -> dict[str, str]:
    with open_repository() as repository:
        name = repository.config["core"].get("remote")
        return dict(repository.config["remote"][name]) if name else {}


def set_remote(address: str, cache: Path | None = None) -> None:
    """Workspaces that are given one `cache` hold each file once between them."""
    with open_repository() as repository, repository.config.edit() as config:
        config["remote"].setdefault(REMOTE, {})["url"] = address
        config["core"]["remote"] = REMOTE
        if cache:
            config["cache"].update(dir=str(cache), type="hardlink,copy")


def site_store() -> Store:
    """For the ledger and the notes below: beside DVC's files on the remote, or else here."""
    if settings := _remote_settings():
        return open_store(f"{settings['url'].rstrip('/')}/biorestore", settings)
    return open_store(str(paths.LOCAL_SITE))


def dvc_stores(with_remote: bool) -> dict[str, Store]:
    """DVC's cache, and its default remote if there is one, by address."""
    with open_repository() as repository:
        cache = str(repository.cache.local_cache_dir)
    stores = {cache: open_store(cache)}
    if with_remote and (settings := _remote_settings()):
        stores[settings["url"]] = open_store(settings["url"], settings)
    return stores


def checkpoint_store(stage: str) -> S3Store | None:
    """If DVC's default remote is on S3."""
    settings = _remote_settings()
    if not (address := settings.get("url", "")).startswith("s3://"):
        return None
    return S3Store(f"{address.rstrip('/')}/biorestore/checkpoints/{paths.slug(stage)}", settings)


def track(folder: Path) -> None:
    with open_repository() as repository:
        repository.add(str(folder))


def push(targets: Sequence[str]) -> None:
    if targets and remote_address():
        with open_repository(PassingError) as repository:
            repository.push(list(targets))


def pull(targets: Sequence[str]) -> None:
    """Makes the targets' files what their pointers or lock entries say, whatever they were."""
    if targets:
        shared = remote_address()
        with open_repository(PassingError) as repository:
            (repository.pull if shared else repository.checkout)(list(targets), force=True)


def adopt(files: Mapping[str, str]) -> None:
    """Makes a worker's workspace a copy of the one whose `snapshot` this is, less the data."""
    for pointer in paths.pointers():
        if pointer.as_posix() not in files:
            shutil.rmtree(pointer.with_suffix(""), ignore_errors=True)
            pointer.unlink()
    for name, text in files.items():
        if not _TRAVELS.fullmatch(name):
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
    data, tag = site_store().read(_RECIPE)
    if not tag:
        raise UserError(f"{remote_address()} holds no recipe: run `biorestore deploy`.")
    return dict(json.loads(data))


def publish_result(stage: Stage) -> None:
    """Pushes a current stage's outputs, then its lock entry, which others find by fingerprint."""
    push([stage.name])
    site_store().write(_result_key(stage), json.dumps(_lock()["stages"][stage.name]).encode())


def fetch_result(stage: Stage) -> bool:
    """Brings the stage up to date, if anyone has run it with this code, data and parameters."""
    entry, tag = site_store().read(_result_key(stage))
    if tag:
        lock = _lock()
        lock["stages"][stage.name] = json.loads(entry)
        YAML().dump(lock, paths.LOCK)
        pull([stage.name])
    return bool(tag)


def _result_key(stage: Stage) -> str:
    return f"results-v1/{paths.slug(stage.name)}/{stage.fingerprint}.json"


def _lock() -> Any:
    return YAML().load(paths.LOCK) if paths.LOCK.exists() else {"schema": "2.0", "stages": {}}
