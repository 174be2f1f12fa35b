"""DVC's remotes: their settings, pushing and pulling, and biorestore's own files beside DVC's."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.workspace.graph import open_repository, read_remotes
from pipeline.workspace.storage import FolderStore, S3Store, Store, open_store

Settings = Mapping[str, Any]
OBJECTS = "files/md5/"  # Where DVC's cache and remotes keep each file, under its hash.
_REMOTE_NAME = "site"
# Workers get only these settings. Keys, profiles and paths belong to one machine, and Prefect's
# pages would show them among a flow's parameters.
_WORKER_SETTINGS = {
    *("endpointurl", "region", "use_ssl", "connect_timeout", "read_timeout", "verify"),
    *("sse", "sse_kms_key_id", "acl"),
    *("grant_read", "grant_read_acp", "grant_write_acp", "grant_full_control"),
}


@dataclass(frozen=True)
class Remote:
    """A DVC remote. It has no `address` if DVC's config names it but doesn't define it."""

    name: str
    address: str = ""
    settings: Settings = field(default_factory=dict)

    @property
    def is_s3(self) -> bool:
        return self.address.startswith("s3://")

    @property
    def is_supported(self) -> bool:
        """Whether biorestore can read and write there without DVC."""
        return self.is_s3 or (bool(self.address) and "://" not in self.address)

    @property
    def is_version_aware(self) -> bool:
        """Whether DVC stores files there under their paths, and not under their hashes."""
        return bool(self.settings.get("version_aware") or self.settings.get("worktree"))

    def store(self, below: str = "") -> Store:
        if not self.address:
            raise UserError(
                f"The default DVC remote, {self.name}, isn't defined in this clone: add it with "
                f"`dvc remote add --local {self.name} URL`."
            )
        if not self.is_supported:
            raise UserError(
                f"This command needs the DVC remote to be a folder or on S3, and {self.name} is "
                "neither: choose another with `dvc remote default`."
            )
        return open_store(f"{self.address.rstrip('/')}/{below}".rstrip("/"), self.settings)

    def settings_for_workers(self) -> dict[str, Any]:
        if self.is_version_aware or self.settings.get("sse_customer_key"):
            raise UserError(
                f"Workers can't use the DVC remote {self.name}, which sets version_aware or "
                "sse_customer_key: deploy to one without them."
            )
        unverified = {"ssl_verify": False} if self.settings.get("ssl_verify") is False else {}
        return {k: v for k, v in self.settings.items() if k in _WORKER_SETTINGS} | unverified


def _local_settings(settings: Settings) -> dict[str, Any]:
    """Prefers a worker's own endpoint, which may reach the same server through a tunnel."""
    worker_endpoint = os.environ.get("AWS_ENDPOINT_URL")
    return {k: v for k, v in settings.items() if not (k == "endpointurl" and worker_endpoint)}


def list_remotes() -> list[Remote]:
    default, defined = read_remotes()
    remotes = [Remote(name, settings["url"], settings) for name, settings in defined.items()]
    return remotes + ([Remote(default)] if default and default not in defined else [])


def default_remote() -> Remote | None:
    default, _ = read_remotes()
    return next((remote for remote in list_remotes() if remote.name == default), None)


def remote_address() -> str:
    """Returns the address of DVC's default remote, or an empty string if there is none."""
    return remote.address if (remote := default_remote()) else ""


def remote_at(address: str) -> Remote:
    """Returns the user's remote at this address, or else biorestore's own, named `site`."""
    known, default = list_remotes(), default_remote()
    for remote in sorted(known, key=lambda remote: remote != default):
        if remote.address.rstrip("/") == address.rstrip("/"):
            return remote
    return Remote(
        _REMOTE_NAME, address, next((r.settings for r in known if r.name == _REMOTE_NAME), {})
    )


def set_remote(address: str) -> None:
    name = remote_at(address).name
    with open_repository() as repository, repository.config.edit() as config:
        config["remote"].setdefault(name, {})["url"] = address
        config["core"]["remote"] = name


def set_workers_remote(address: str, settings: Settings, cache: Path) -> None:
    """Sets a worker's remote and cache. Workspaces that share a cache store each file once."""
    with open_repository() as repository, repository.config.edit() as config:
        config["remote"][_REMOTE_NAME] = _local_settings(settings) | {"url": address}
        config["core"]["remote"] = _REMOTE_NAME
        config["cache"].update(dir=str(cache), type="hardlink,copy")


def site_store() -> Store:
    """Returns the store of the ledger and shared results: on the remote, or else local."""
    remote = default_remote()
    if remote and remote.is_supported:
        return remote.store("biorestore")
    return FolderStore(paths.LOCAL_SITE)


def require_supported_remote() -> None:
    """Refuses a remote that can't hold the ledger, which must be shared as captures are.

    Having no remote is fine.
    """
    if remote := default_remote():
        remote.store()


def dvc_cache_folder() -> Path:
    with open_repository() as repository:
        return Path(repository.cache.local_cache_dir)


def checkpoint_store(stage: str) -> S3Store | None:
    """Returns the store of a stage's checkpoints, if DVC's default remote is on S3."""
    if not ((remote := default_remote()) and remote.is_s3):
        return None
    address = f"{remote.address.rstrip('/')}/biorestore/checkpoints/{paths.slug(stage)}"
    return S3Store(address, remote.settings)


def object_key(md5: str) -> str:
    return f"{OBJECTS}{md5[:2]}/{md5[2:]}"


def object_sizes(store: Store) -> dict[str, int]:
    """Returns the size of each object in DVC's cache or on a remote, by hash."""
    return {i.key.removeprefix(OBJECTS).replace("/", "", 1): i.size for i in store.list(OBJECTS)}


def read_listing(store: Store, md5: str) -> dict[str, str]:
    """Returns the hash of each file in a tracked folder, by its relative path."""
    return {e["relpath"]: e["md5"] for e in json.loads(store.read(object_key(md5))[0])}


def dvc_add(folder: Path) -> None:
    with open_repository() as repository:
        repository.add(str(folder))


def dvc_push(targets: Sequence[str], remote: str | None = None) -> None:
    if targets and (remote or remote_address()):
        with open_repository(TransientError) as repository:
            repository.push(list(targets), remote=remote)


def dvc_pull(targets: Sequence[str]) -> None:
    """Overwrites the targets' files with what their pointers or lock entries record."""
    if targets:
        has_remote = remote_address()
        with open_repository(TransientError) as repository:
            (repository.pull if has_remote else repository.checkout)(list(targets), force=True)
