"""Finds a person's images in DVC's stores and in workspaces, by hash, in every old version."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from ruamel.yaml import YAML

from pipeline import paths
from pipeline.data.manifest import FILE_NAME, Manifest, Row
from pipeline.data.sources import SAMPLE_MARKER
from pipeline.site.ingest import POINTER, STAGING
from pipeline.site.ledger import Tombstone
from pipeline.storage import Store

_FILES = "files/md5/"
_RECORDS = "runs/", "biorestore/results-v1/", "biorestore/checkpoints/iris_adapt/"
_OF_CAPTURES = re.compile(r"person-\w+-\d+\.tar|[0-9a-f]{64}")
_MEMBER = re.compile(rb"([0-9a-f]{20})\.png\0")  # As a shard's header names a crop.
_LARGEST_STRAY = 2**26  # Larger files that no folder lists are weights.
Listing = dict[str, str]  # A folder's files: their names, and DVC's hashes.


def trace(stone: Tombstone, store: Store, is_theirs: Callable[[Row], bool]) -> None:
    """Adds to the tombstone what one of DVC's stores has. It only ever grows."""
    sizes = {_hash_in(item.key): item.size for item in store.list(_FILES)}
    folders = {name: _listing(store, name) for name in sizes if name.endswith(".dir")}
    manifests = {
        name: _rows(store, files[FILE_NAME])
        for name, files in folders.items()
        if files.get(FILE_NAME) in sizes and any(map(_OF_CAPTURES.fullmatch, files))
    }
    theirs = [row for rows in manifests.values() for row in rows if is_theirs(row)]
    stone.images |= {row.sha256 for row in theirs if row.sha256}

    found = set()
    for name, rows in manifests.items():
        # A capture whose label was corrected lies in the old shards of another person.
        for row in (row for row in rows if row.sha256 in stone.images and row.shard):
            found.add(folders[name][row.shard])
            if row.split == "train":
                stone.trained_on.add(name)
    named = stone.images | {row.source for row in theirs}
    listed = {md5 for files in folders.values() for md5 in files.values()}
    suspects = {md5 for files in folders.values() for name, md5 in files.items() if name in named}
    # A run that was killed may have stored a file, and not yet its folder's list.
    strays = {md5 for md5 in sizes.keys() - listed - folders.keys() if sizes[md5] < _LARGEST_STRAY}
    for md5 in (suspects | strays) & sizes.keys() - stone.files:
        if shows(stone, _read(store, md5)):
            found.add(md5)

    # The base data isn't ours to change, even where a capture is a copy of one of its files.
    bases = _base_folders() | {name for name, files in folders.items() if SAMPLE_MARKER in files}
    base = {md5 for name in bases & folders.keys() for md5 in folders[name].values()}
    stone.files = (stone.files | found) - base
    stone.folders |= {
        name
        for name, files in folders.items()
        if not stone.files.isdisjoint(files.values()) or not stone.images.isdisjoint(files)
    }


def in_dvc_store(stone: Tombstone, store: Store) -> Iterator[str]:
    """The keys of their files, and of the results and checkpoints that were made from them."""
    yield from (item.key for item in store.list(_FILES) if _hash_in(item.key) in stone.files)
    for below in _RECORDS:
        yield from _made_from(stone, store, below)


def in_workspace(stone: Tombstone, folder: Store) -> Iterator[str]:
    for below in (paths.CAPTURES, paths.CAPTURE_CROPS, STAGING):
        for item in folder.list(f"{below.as_posix()}/"):
            if shows(stone, folder.read(item.key)[0]):
                yield item.key
    yield from _made_from(stone, folder, f"{paths.checkpoints('iris_adapt').as_posix()}/")
    # Left by a gate that was killed, and under no name.
    yield from (item.key for item in folder.list(f"{paths.MATCHING.as_posix()}/"))


def shows(stone: Tombstone, data: bytes) -> bool:
    """Whether a file is one of their images, or a shard with a crop of one."""
    if hashlib.sha256(data).hexdigest() in stone.images:
        return True
    return not {digest[:20].encode() for digest in stone.images}.isdisjoint(_MEMBER.findall(data))


def _made_from(stone: Tombstone, store: Store, below: str) -> Iterator[str]:
    """Lock entries name their inputs' hashes, and so does the journal inside a checkpoint."""
    for item in store.list(below) if stone.folders else ():
        data = store.read(item.key)[0]
        if any(name.encode() in data for name in stone.folders):
            yield item.key


def _base_folders() -> set[str]:
    pointers = (YAML(typ="safe").load(path) for path in paths.pointers() if path != POINTER)
    return {out["md5"] for pointer in pointers for out in pointer["outs"]}


def _hash_in(key: str) -> str:
    return key.removeprefix(_FILES).replace("/", "", 1)


def _read(store: Store, md5: str) -> bytes:
    return store.read(f"{_FILES}{md5[:2]}/{md5[2:]}")[0]


def _listing(store: Store, md5: str) -> Listing:
    return {entry["relpath"]: entry["md5"] for entry in json.loads(_read(store, md5))}


def _rows(store: Store, md5: str) -> list[Row]:
    with TemporaryDirectory() as folder:
        Path(folder, FILE_NAME).write_bytes(_read(store, md5))
        return Manifest.read(Path(folder)).rows
