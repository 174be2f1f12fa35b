"""Finds a person in DVC's cache and remotes, by hash, in every old version of the data."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.folders import is_system_file
from pipeline.data.manifest import ManifestRow
from pipeline.data.sources import SAMPLE_MARKER, SourceFile, images_and_documents, unpacked
from pipeline.data.zips import is_zip
from pipeline.face.datasets.readers import read_faces
from pipeline.iris.datasets.readers import read_irises
from pipeline.site.erasure.dvc_stores import INTERVALS_FILE, RUN_FILE, DvcStore, LockEntry
from pipeline.site.erasure.originals import owners_of
from pipeline.site.ledger import Tombstone, tombstone_key
from pipeline.tracking.erasure import PAGE, may_show_images_from
from pipeline.workspace.remote import object_key

_CHECKPOINTS = "biorestore/checkpoints/"
_CROP_NAME = re.compile(rb"([0-9a-f]{20})\.png\0")  # A crop's name in a shard's tar header.
# These weights may come out the same whatever the data.
_UNTRAINED = paths.weights("face_morphable").as_posix()
RowFilter = Callable[[ManifestRow], bool]


@dataclass(frozen=True)
class StoredFile:
    """A file of a tracked folder, with the SHA-256 of each of the person's images in it."""

    name: str
    md5: str
    images: set[str]
    others: int = 0  # The number of a zip's other members.
    is_readable: bool = True


def images_in_manifests(dvc: DvcStore, is_theirs: RowFilter) -> dict[str, set[str]]:
    """Returns the person's images by folder. Synthetic data is skipped, whatever its names."""
    return {
        folder: {row.sha256 for row in manifest.rows if is_theirs(row)}
        for folder, manifest in dvc.manifests.items()
        if not manifest.is_sample
    }


def search_originals(
    dvc: DvcStore, folder: str, key: str, is_theirs: RowFilter
) -> Iterator[StoredFile]:
    """Yields the person's files in one stored version of a user's data.

    It reads that version as a stage would, since no stage may ever have made a manifest of it.
    """
    paths.SEARCHING.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=paths.SEARCHING) as temporary:
        root, listing, contents = Path(temporary).resolve(), dvc.originals[folder], {}
        for name, md5 in listing.items():
            file = SourceFile(name, str(root / name))
            # `..` counts as a system file, so no name leads out of the folder.
            if (
                md5 not in dvc.sizes
                or name.startswith("/")
                or any(map(is_system_file, name.split("/")))
            ):
                continue
            if is_zip(name) or images_and_documents([file])[1]:
                dvc.download(md5, root / name)
            try:
                contents[name] = unpacked(file)
            except UserError:
                yield StoredFile(name, md5, set(), is_readable=False)
        owners = _owners(dvc, [file for files in contents.values() for file in files])
        for name, files in contents.items():
            images = set()
            for file in files:
                person = owners.get(file.name, "")
                if file.member or tombstone_key(person) == key:
                    data = None if file.member else dvc.read(listing[name])
                    digest = file.sha256() if data is None else hashlib.sha256(data).hexdigest()
                    if is_theirs(ManifestRow("", sha256=digest, person=person)):
                        images.add(digest)
            if images:
                yield StoredFile(name, listing[name], images, len(files) - len(images))


def trace_prepared(tombstone: Tombstone, dvc: DvcStore) -> None:
    """Adds the person's shards and ingested captures to the tombstone."""
    for name, manifest in dvc.manifests.items():
        # An image whose label was corrected lies in the old shards of another person.
        for row in (row for row in manifest.rows if row.sha256 in tombstone.images and row.shard):
            tombstone.files.add(dvc.folders[name][row.shard])
            if row.split == "train":
                tombstone.trained_on.add(name)
    for files in dvc.folders.values():
        tombstone.files |= {files[name] for name in tombstone.images & files.keys()}
    # A run that was killed may have stored a file, and not yet its folder's list.
    listed = {md5 for files in dvc.folders.values() for md5 in files.values()}
    for md5 in dvc.sizes.keys() - listed - dvc.folders.keys() - tombstone.files:
        if contains_person(tombstone, dvc.read(md5)):
            tombstone.files.add(md5)


def trace_folders(tombstone: Tombstone, dvc: DvcStore) -> None:
    """Adds the folders that hold the tombstone's files, so call it once those are known.

    A capture may be a copy of a synthetic image. Such a file is kept.
    """
    synthetic = (files for files in dvc.folders.values() if SAMPLE_MARKER in files)
    tombstone.files -= {md5 for files in synthetic for md5 in files.values()}
    tombstone.folders |= {
        name
        for name, files in dvc.folders.items()
        if not tombstone.files.isdisjoint(files.values())
    }


def trace_weights(tombstone: Tombstone, results: Collection[LockEntry]) -> None:
    """Adds the weights that trained on the person, directly or by starting from such weights.

    It follows chains of weights, as `dvc repro --single-item` can make them.
    """
    count = 0
    while count != (count := len(tombstone.trained_on)):
        for entry in results:
            if not tombstone.trained_on.isdisjoint(_hashes(entry, "deps")):
                tombstone.trained_on |= {
                    out["md5"] for out in entry["outs"] if _is_trained(out["path"])
                }


def keys_to_delete(
    tombstone: Tombstone, dvc: DvcStore, results: Collection[LockEntry]
) -> Iterator[str]:
    """Yields a store's keys to delete, in an order that lets an interrupted erasure resume.

    `results` are the lock entries of every store.
    """
    yield from map(object_key, sorted(tombstone.files & dvc.sizes.keys()))
    yield from map(object_key, _picture_hashes(tombstone, dvc, results))
    yield from (key for key, entry in dvc.results.items() if involves(tombstone, entry))
    for item in dvc.store.list(_CHECKPOINTS) if tombstone.folders else ():
        if is_checkpoint_of(tombstone, dvc.store.read(item.key)[0]):
            yield item.key


def contains_person(tombstone: Tombstone, data: bytes) -> bool:
    """Whether a file is one of the person's images, or a shard with a crop of one."""
    if hashlib.sha256(data).hexdigest() in tombstone.images:
        return True
    return not {digest[:20].encode() for digest in tombstone.images}.isdisjoint(
        _CROP_NAME.findall(data)
    )


def is_checkpoint_of(tombstone: Tombstone, data: bytes) -> bool:
    """Whether a checkpoint's run had the person in its inputs.

    Its journal has the inputs' hashes in quotes. Its copy of dvc.lock has other stages' hashes too,
    but unquoted.
    """
    return any(f'"{name}"'.encode() in data for name in tombstone.folders)


def involves(tombstone: Tombstone, entry: LockEntry) -> bool:
    """Whether a stage's lock entry has the person in its inputs or outputs."""
    return not tombstone.folders.isdisjoint([*_hashes(entry, "deps"), *_hashes(entry, "outs")])


def _picture_hashes(
    tombstone: Tombstone, dvc: DvcStore, results: Collection[LockEntry]
) -> list[str]:
    """Returns the reports, then the journals' pictures, then those journals' folder listings."""
    their_pictures, unrelated_pictures, stages = {}, set[str](), set()
    for name, files in dvc.folders.items():
        if files.get(RUN_FILE) in dvc.sizes and "curves.csv" in files:
            run = json.loads(dvc.read(files[RUN_FILE]))
            pictures = {md5 for file, md5 in files.items() if file.endswith(".png")}
            if may_show_images_from(
                run.get("provenance", {}).get("data_hashes", {}), tombstone.folders
            ):
                their_pictures[name] = pictures
                stages.add(run["stage"])
            else:
                unrelated_pictures |= pictures  # A run without them logged the very same picture.
    # A report doesn't say what it came from, so it goes unless a lock entry clears it.
    cleared = {
        md5 for entry in results if not involves(tombstone, entry) for md5 in _hashes(entry, "outs")
    }
    pages = {
        files[PAGE]
        for name, files in dvc.folders.items()
        if PAGE in files and INTERVALS_FILE in files and name not in cleared
        if ("iris_evaluate" if "det.csv" in files else "face_evaluate") in stages
    }
    # While a folder's list is on a remote, `dvc push` takes all that it names to be there too.
    hashes = [
        *pages,
        *(set().union(*their_pictures.values()) - unrelated_pictures),
        *their_pictures,
    ]
    return [md5 for md5 in hashes if md5 in dvc.sizes]


def _is_trained(path: str) -> bool:
    return path.endswith(".safetensors") and path != _UNTRAINED


def _hashes(entry: LockEntry, side: str) -> list[str]:
    return [item.get("md5", "") for item in entry.get(side, [])]


def _owners(dvc: DvcStore, files: list[SourceFile]) -> dict[str, str]:
    """Maps each file's name to its person, by the readers or else by a stored manifest."""
    known = (row for manifest in dvc.manifests.values() for row in manifest.rows if row.person)
    files, rows = sorted(files, key=lambda file: file.name), list[ManifestRow]()
    for reader in (read_irises, read_faces):
        with suppress(UserError):  # It is the other branch's data.
            rows = rows or [entry.row for entry in reader(*images_and_documents(files))]
    return {row.source: row.person for row in known} | owners_of(files, rows)
