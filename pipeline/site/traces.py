"""Finds a person in DVC's cache and remotes, by hash, in every old version of the data."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML

from pipeline import paths
from pipeline.data.images import SUFFIXES
from pipeline.data.manifest import FILE_NAME, Manifest, Row
from pipeline.data.sources import SAMPLE_MARKER, SourceFile, find_files, images_and_documents
from pipeline.errors import UserError
from pipeline.face.readers import read_faces
from pipeline.iris.readers import read_irises
from pipeline.pictured import PAGE, may_show
from pipeline.sharing import object_key, object_sizes, read_listing
from pipeline.site.ledger import Tombstone, tombstone_key
from pipeline.storage import S3Store, Store

_RESULTS, _CHECKPOINTS = ("runs/", "biorestore/results-v1/"), "biorestore/checkpoints/"
_RUN = "run.json"
_MEMBER = re.compile(rb"([0-9a-f]{20})\.png\0")  # As a shard's header names a crop.
_LARGEST_STRAY = 2**26  # Larger files that no folder lists are weights.
# Later stages start from these, and so learn of whomever they did.
_PRETRAINED = {paths.weights(s).as_posix() for s in ("iris_prior", "iris_train", "face_regressor")}
Listing = Mapping[str, str]  # A folder's files: their names, and DVC's hashes.
LockEntry = Mapping[str, Any]


class DvcStore:
    """DVC's cache or one of its remotes, as it was when it was first read."""

    def __init__(self, store: Store) -> None:
        self.store, self.sizes = store, object_sizes(store)
        self.folders = {md5: read_listing(store, md5) for md5 in self.sizes if md5.endswith(".dir")}

    def read(self, md5: str) -> bytes:
        return self.store.read(object_key(md5))[0]

    @cached_property
    def manifests(self) -> dict[str, list[Row]]:
        """By folder. Drawn people are no one, even under a real person's name."""
        found = {}
        for name, files in self.folders.items():
            if files.get(FILE_NAME) in self.sizes:
                with TemporaryDirectory() as folder:
                    Path(folder, FILE_NAME).write_bytes(self.read(files[FILE_NAME]))
                    manifest = Manifest.read(Path(folder))
                found[name] = [] if manifest.is_sample else manifest.rows
        return found

    @cached_property
    def originals(self) -> dict[str, Listing]:
        """The versions of the data that users brought."""
        own = {FILE_NAME, _RUN, "intervals.json", SAMPLE_MARKER}
        return {name: files for name, files in self.folders.items() if own.isdisjoint(files)}

    @cached_property
    def results(self) -> dict[str, LockEntry]:
        """By key: DVC's run cache, and the results that workers share."""
        keys = (item.key for below in _RESULTS for item in self.store.list(below))
        entries = {key: YAML(typ="safe").load(self.store.read(key)[0]) for key in keys}
        return {key: entry for key, entry in entries.items() if isinstance(entry, dict)}


def trace_prepared(stone: Tombstone, dvc: DvcStore, is_theirs: Callable[[Row], bool]) -> None:
    """Adds their shards and ingested captures to the tombstone, which only ever grows."""
    theirs = [row for rows in dvc.manifests.values() for row in rows if is_theirs(row)]
    stone.images |= {row.sha256 for row in theirs if row.sha256}
    for name, rows in dvc.manifests.items():
        # An image whose label was corrected lies in the old shards of another person.
        for row in (row for row in rows if row.sha256 in stone.images and row.shard):
            stone.files.add(dvc.folders[name][row.shard])
            if row.split == "train":
                stone.trained_on.add(name)

    listed = {md5: name for files in dvc.folders.values() for name, md5 in files.items()}
    stone.files |= {md5 for files in dvc.folders.values() for md5 in _named(stone.images, files)}
    # A run that was killed may have stored a file, and not yet its folder's list.
    for md5 in dvc.sizes.keys() - listed.keys() - dvc.folders.keys() - stone.files:
        if dvc.sizes[md5] < _LARGEST_STRAY and shows(stone, dvc.read(md5)):
            stone.files.add(md5)


def trace_originals(
    stone: Tombstone, dvc: DvcStore, folder: str, key: str, is_theirs: Callable[[Row], bool]
) -> None:
    """Reads one version of a user's data as a stage would, since none may ever have read it."""
    listing = dvc.originals[folder]
    paths.SEARCHING.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=paths.SEARCHING) as temporary:
        root, loose = Path(temporary).resolve(), []
        for name, md5 in listing.items():
            if PurePosixPath(name).suffix.lower() in SUFFIXES:
                loose.append(SourceFile(name, str(root / name)))
            elif md5 in dvc.sizes and (root / name).resolve().is_relative_to(root):
                _fetch(dvc, md5, root / name)
        packed, documents = images_and_documents(_readable_files(root))
        named = {}
        for reader in (read_irises, read_faces):
            with suppress(UserError):  # It is the other branch's data.
                for entry in reader(sorted(loose + packed, key=lambda f: f.name), documents):
                    if entry.row.person and tombstone_key(entry.row.person) == key:
                        named[entry.row.source] = entry.row
        known = {
            row.source for rows in dvc.manifests.values() for row in rows if is_theirs(row)
        } | named.keys()
        for file in [file for file in loose if file.name in known] + packed:
            md5 = listing[Path(file.location).relative_to(root).as_posix()]
            if file.member is None and md5 not in dvc.sizes:
                continue
            digest = file.sha256() if file.member else hashlib.sha256(dvc.read(md5)).hexdigest()
            if digest and is_theirs(replace(named.get(file.name, Row("")), sha256=digest)):
                stone.images.add(digest)
                stone.files.add(md5)


def trace_folders(stone: Tombstone, dvc: DvcStore) -> None:
    """Once their files are known. A capture may be a copy of a drawn image, which stays."""
    drawn = (files for files in dvc.folders.values() if SAMPLE_MARKER in files)
    stone.files -= {md5 for files in drawn for md5 in files.values()}
    stone.folders |= {
        name for name, files in dvc.folders.items() if not stone.files.isdisjoint(files.values())
    }


def trace_weights(stone: Tombstone, results: Collection[LockEntry]) -> None:
    """`dvc repro --single-item` can pair weights that learnt from them with data that is clean."""
    count = 0
    while count != (count := len(stone.trained_on)):
        for entry in results:
            if not stone.trained_on.isdisjoint(_hashes(entry, "deps")):
                stone.trained_on |= {o["md5"] for o in entry["outs"] if o["path"] in _PRETRAINED}


def in_dvc_store(stone: Tombstone, dvc: DvcStore, results: Collection[LockEntry]) -> Iterator[str]:
    """Keys, in an order in which deleting can be resumed. `results` are those of every store."""
    yield from map(object_key, sorted(stone.files & dvc.sizes.keys()))
    yield from map(object_key, _pictures(stone, dvc, results))
    yield from (key for key, entry in dvc.results.items() if _involves(stone, entry))
    for item in dvc.store.list(_CHECKPOINTS) if stone.folders else ():
        if is_checkpoint_of(stone, dvc.store.read(item.key)[0]):
            yield item.key


def shows(stone: Tombstone, data: bytes) -> bool:
    """Whether a file is one of their images, or a shard with a crop of one."""
    if hashlib.sha256(data).hexdigest() in stone.images:
        return True
    return not {digest[:20].encode() for digest in stone.images}.isdisjoint(_MEMBER.findall(data))


def is_checkpoint_of(stone: Tombstone, data: bytes) -> bool:
    """Its journal quotes its inputs' hashes. The copy of dvc.lock there has others', unquoted."""
    return any(f'"{name}"'.encode() in data for name in stone.folders)


def _pictures(stone: Tombstone, dvc: DvcStore, results: Collection[LockEntry]) -> list[str]:
    """Reports, then journals' pictures, then those journals' lists."""
    theirs, clean, stages = {}, set[str](), set()
    for name, files in dvc.folders.items():
        if files.get(_RUN) in dvc.sizes:
            run = json.loads(dvc.read(files[_RUN]))
            pictures = {md5 for file, md5 in files.items() if file.endswith(".png")}
            if may_show(run["provenance"]["data_hashes"], stone.folders):
                theirs[name] = pictures
                stages.add(run["stage"])
            else:
                clean |= pictures  # A run without them drew the very same picture.
    # A report doesn't say what it came from, so it goes unless a lock entry clears it.
    cleared = {md5 for e in results if not _involves(stone, e) for md5 in _hashes(e, "outs")}
    pages = {
        files[PAGE]
        for name, files in dvc.folders.items()
        if PAGE in files and "intervals.json" in files and name not in cleared
        if ("iris_evaluate" if "det.csv" in files else "face_evaluate") in stages
    }
    # While a folder's list is on a remote, `dvc push` takes all that it names to be there too.
    found = [*pages, *(set().union(*theirs.values()) - clean), *theirs]
    return [md5 for md5 in found if md5 in dvc.sizes]


def _involves(stone: Tombstone, entry: LockEntry) -> bool:
    return not stone.folders.isdisjoint([*_hashes(entry, "deps"), *_hashes(entry, "outs")])


def _hashes(entry: LockEntry, side: str) -> list[str]:
    return [item.get("md5", "") for item in entry.get(side, [])]


def _named(names: Collection[str], files: Listing) -> list[str]:
    return [files[name] for name in names if name in files]


def _fetch(dvc: DvcStore, md5: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(dvc.store, S3Store):
        dvc.store.download(object_key(md5), path)
    else:
        path.write_bytes(dvc.read(md5))


def _readable_files(root: Path) -> list[SourceFile]:
    try:
        return find_files(root)
    except UserError as error:
        raise UserError(
            f"An old version of the data can't be searched: remove it with `dvc gc`. {error}"
        ) from None
