"""DVC's cache and remotes as `forget` reads them, and which of their folders are this project's."""

import re
import subprocess
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.manifest import FILE_NAME, Manifest
from pipeline.data.sources import SAMPLE_MARKER
from pipeline.site.ledger import Ledger
from pipeline.workspace.graph import snapshot
from pipeline.workspace.remote import (
    Remote,
    dvc_cache_folder,
    object_key,
    object_sizes,
    read_listing,
)
from pipeline.workspace.shared_results import published_recipe
from pipeline.workspace.storage import FolderStore, S3Store, Store

RUN_FILE, INTERVALS_FILE = "run.json", "intervals.json"  # They mark a journal and a report.
_RUN_CACHE, _SHARED_RESULTS = "runs/", "biorestore/results-v1/"
Listing = Mapping[str, str]  # DVC's hash of each file of a folder, by name.
LockEntry = Mapping[str, Any]


class DvcStore:
    """A snapshot of DVC's cache or of a remote. `remote` is its name, and empty for the cache."""

    def __init__(self, address: str, store: Store, remote: str = "") -> None:
        self.address, self.store, self.remote = address, store, remote
        self.sizes = object_sizes(store)
        self.folders = {md5: read_listing(store, md5) for md5 in self.sizes if md5.endswith(".dir")}

    def read(self, md5: str) -> bytes:
        return self.store.read(object_key(md5))[0]

    def download(self, md5: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(self.store, S3Store):
            self.store.download(object_key(md5), path)
        else:
            path.write_bytes(self.read(md5))

    @cached_property
    def manifests(self) -> dict[str, Manifest]:
        """The manifest of each stored folder that has one, by the folder's hash."""
        manifests = {}
        for name, files in self.folders.items():
            if files.get(FILE_NAME) in self.sizes:
                with TemporaryDirectory() as folder, suppress(UserError):  # Not biorestore's.
                    self.download(files[FILE_NAME], Path(folder, FILE_NAME))
                    manifests[name] = Manifest.read(Path(folder))
        return manifests

    @cached_property
    def originals(self) -> dict[str, Listing]:
        """Every stored version of the data that users added, by the folder's hash."""
        generated = {FILE_NAME, RUN_FILE, INTERVALS_FILE, SAMPLE_MARKER}
        return {name: files for name, files in self.folders.items() if generated.isdisjoint(files)}

    @cached_property
    def results(self) -> dict[str, LockEntry]:
        """The lock entries in DVC's run cache and in the workers' shared results, by key."""
        keys = (
            item.key for prefix in (_RUN_CACHE, _SHARED_RESULTS) for item in self.store.list(prefix)
        )
        entries = {key: YAML(typ="safe").load(self.store.read(key)[0]) for key in keys}
        return {key: entry for key, entry in entries.items() if isinstance(entry, dict)}


def open_cache() -> DvcStore:
    return DvcStore(str(folder := dvc_cache_folder()), FolderStore(folder))


def open_remote(remote: Remote) -> DvcStore:
    if remote.address and not remote.is_supported:
        raise UserError("It is neither a folder nor on S3: clear it yourself, and push again.")
    if remote.is_version_aware:
        raise UserError(
            "It is version_aware, and can't be searched by hash: delete every version of its "
            "files, and push again."
        )
    store = remote.store()
    if isinstance(store, S3Store):
        store = store.with_history()
    elif not Path(remote.address).is_dir():
        raise UserError(f"There is no folder {remote.address}: mount it, or remove that remote.")
    return DvcStore(remote.address, store, remote.name)


def own_folders(stores: Collection[DvcStore], ledger: Ledger) -> set[str]:
    """Returns the hashes of the stored folders that are known to be this project's.

    Other projects may share a remote or a cache, and have another person of the same name.
    """
    history = ["git", "log", "--all", "--patch", "--format=", "--", str(paths.LOCK), "*.dvc"]
    records = [
        subprocess.run(history, capture_output=True, text=True, errors="replace").stdout,
        *snapshot().values(),
        *published_recipe().values(),
        ledger.pointer,
        *(
            str(entry)
            for store in stores
            for key, entry in store.results.items()
            if key.startswith(_SHARED_RESULTS)
        ),
    ]
    private_stores = (
        store for store in stores if Path(store.address).is_relative_to(Path(".dvc").resolve())
    )
    return set(re.findall(r"[0-9a-f]{32}\.dir", "\n".join(records))).union(
        *(store.folders for store in private_stores),
        *(tombstone.folders for tombstone in ledger.forgotten.values()),
    )
