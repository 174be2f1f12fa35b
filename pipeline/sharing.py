"""What workspaces share through the DVC remote: data, stages' results, and the recipe."""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline import paths
from pipeline.errors import PassingError, UserError
from pipeline.graph import open_repository, read_remotes
from pipeline.remote import Remote, Settings, as_seen_here
from pipeline.stage import Stage
from pipeline.storage import FolderStore, S3Store, Store

REMOTE = "site"
OBJECTS = "files/md5/"  # Where DVC's cache and remotes keep each file, under its hash.
_RECIPE = "recipe-v1.json"
_TRAVELS = re.compile(r"params\.yaml|dvc\.lock|data/(raw/)?\w[\w.-]*\.dvc")


def remotes() -> list[Remote]:
    default, defined = read_remotes()
    found = [Remote(name, settings["url"], settings) for name, settings in defined.items()]
    return found + ([Remote(default)] if default and default not in defined else [])


def default_remote() -> Remote | None:
    default, _ = read_remotes()
    return next((remote for remote in remotes() if remote.name == default), None)


def remote_address() -> str:
    """Of DVC's default remote; empty if there is none."""
    return remote.address if (remote := default_remote()) else ""


def remote_at(address: str) -> Remote:
    """The one that the user has set up there, with its settings, or else our own."""
    known, default = remotes(), default_remote()
    for remote in sorted(known, key=lambda remote: remote != default):
        if remote.address.rstrip("/") == address.rstrip("/"):
            return remote
    return Remote(REMOTE, address, next((r.settings for r in known if r.name == REMOTE), {}))


def set_remote(address: str) -> None:
    name = remote_at(address).name
    with open_repository() as repository, repository.config.edit() as config:
        config["remote"].setdefault(name, {})["url"] = address
        config["core"]["remote"] = name


def set_workers_remote(address: str, settings: Settings, cache: Path) -> None:
    """Workspaces that are given one `cache` hold each file once between them."""
    with open_repository() as repository, repository.config.edit() as config:
        config["remote"][REMOTE] = as_seen_here(settings) | {"url": address}
        config["core"]["remote"] = REMOTE
        config["cache"].update(dir=str(cache), type="hardlink,copy")


def site_store() -> Store:
    """For the ledger and the notes below: beside DVC's files on the remote, or else here."""
    remote = default_remote()
    if remote and remote.is_supported:
        return remote.store("biorestore")
    return FolderStore(paths.LOCAL_SITE)


def require_supported_remote() -> None:
    """Or none. Workspaces that share captures must share their ledger too."""
    if remote := default_remote():
        remote.store()


def cache_folder() -> Path:
    with open_repository() as repository:
        return Path(repository.cache.local_cache_dir)


def checkpoint_store(stage: str) -> S3Store | None:
    """If DVC's default remote is on S3."""
    if not ((remote := default_remote()) and remote.is_s3):
        return None
    address = f"{remote.address.rstrip('/')}/biorestore/checkpoints/{paths.slug(stage)}"
    return S3Store(address, remote.settings)


def object_key(md5: str) -> str:
    return f"{OBJECTS}{md5[:2]}/{md5[2:]}"


def object_sizes(store: Store) -> dict[str, int]:
    """Of all that DVC's cache or one of its remotes holds, by hash."""
    return {i.key.removeprefix(OBJECTS).replace("/", "", 1): i.size for i in store.list(OBJECTS)}


def read_listing(store: Store, md5: str) -> dict[str, str]:
    """A tracked folder's files: their names, and their hashes."""
    return {e["relpath"]: e["md5"] for e in json.loads(store.read(object_key(md5))[0])}


def track(folder: Path) -> None:
    with open_repository() as repository:
        repository.add(str(folder))


def push(targets: Sequence[str], remote: str | None = None) -> None:
    if targets and (remote or remote_address()):
        with open_repository(PassingError) as repository:
            repository.push(list(targets), remote=remote)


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
    """Empty if there is none."""
    return dict(json.loads(site_store().read(_RECIPE)[0] or "{}"))


def require_sites_registry() -> None:
    """In a shell without a deployed site's settings, MLflow would be the workspace's own."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and published_recipe():
        raise UserError(
            "This site's runs and models are on its MLflow server: set MLFLOW_TRACKING_URI."
        )


def publish_result(stage: Stage) -> None:
    """Pushes a current stage's outputs, then its lock entry, which others find by fingerprint."""
    push([stage.name])
    site_store().write(_result_key(stage), json.dumps(_lock()["stages"][stage.name]).encode())


def fetch_result(stage: Stage) -> bool:
    """Brings the stage up to date, if anyone has run it with this code, data and parameters."""
    data, tag = site_store().read(_result_key(stage))
    if not tag:
        return False
    entry, lock = json.loads(data), _lock()
    YAML().dump({**lock, "stages": {**lock["stages"], stage.name: entry}}, paths.LOCK)
    try:
        pull([stage.name])
    except PassingError:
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
