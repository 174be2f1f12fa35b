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
from pipeline.site.erasure.dvc_stores import FIGURES, RUN, DvcStore, LockEntry
from pipeline.site.erasure.originals import owners_of
from pipeline.site.ledger import Tombstone, tombstone_key
from pipeline.tracking.erasure import PAGE, may_show
from pipeline.workspace.remote import object_key

_CHECKPOINTS = "biorestore/checkpoints/"
_MEMBER = re.compile(rb"([0-9a-f]{20})\.png\0")  # As a shard's header names a crop.
_LARGEST_STRAY = 2**26  # Larger files that no folder lists are weights.
# It may come out the same whatever the data.
_UNTRAINED = paths.weights("face_morphable").as_posix()
IsTheirs = Callable[[ManifestRow], bool]


@dataclass(frozen=True)
class Stored:
    """A file of a tracked folder, and the SHA-256 of each of their images in it."""

    name: str
    md5: str
    images: set[str]
    others: int = 0  # A zip's other members.
    is_readable: bool = True


def images_in_manifests(dvc: DvcStore, is_theirs: IsTheirs) -> dict[str, set[str]]:
    """By folder. Drawn people are no one, even under a real person's name."""
    return {
        folder: {row.sha256 for row in manifest.rows if is_theirs(row)}
        for folder, manifest in dvc.manifests.items()
        if not manifest.is_sample
    }


def in_originals(dvc: DvcStore, folder: str, key: str, is_theirs: IsTheirs) -> Iterator[Stored]:
    """Reads one version of a user's data as a stage would, since none may ever have read it."""
    paths.SEARCHING.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=paths.SEARCHING) as temporary:
        root, listing, contents = Path(temporary).resolve(), dvc.originals[folder], {}
        for name, md5 in listing.items():
            file = SourceFile(name, str(root / name))
            # `..` is litter too, so no name leads out of the folder.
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
                yield Stored(name, md5, set(), is_readable=False)
        owners = _owners(dvc, [file for files in contents.values() for file in files])
        for name, files in contents.items():
            images = set()
            for file in files:
                person = owners.get(file.name, "")
                if file.member or tombstone_key(person) == key:
                    data = None if file.member else dvc.read(listing[name])
                    digest = file.sha256() if data is None else hashlib.sha256(data).hexdigest()
                    images |= (
                        {digest}
                        if is_theirs(ManifestRow("", sha256=digest, person=person))
                        else set()
                    )
            if images:
                yield Stored(name, listing[name], images, len(files) - len(images))


def trace_prepared(tombstone: Tombstone, dvc: DvcStore) -> None:
    """Adds their shards and ingested captures to the tombstone, which only ever grows."""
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
        if dvc.sizes[md5] < _LARGEST_STRAY and shows(tombstone, dvc.read(md5)):
            tombstone.files.add(md5)


def trace_folders(tombstone: Tombstone, dvc: DvcStore) -> None:
    """Once their files are known. A capture may be a copy of a drawn image, which stays."""
    drawn = (files for files in dvc.folders.values() if SAMPLE_MARKER in files)
    tombstone.files -= {md5 for files in drawn for md5 in files.values()}
    tombstone.folders |= {
        name
        for name, files in dvc.folders.items()
        if not tombstone.files.isdisjoint(files.values())
    }


def trace_weights(tombstone: Tombstone, results: Collection[LockEntry]) -> None:
    """Those that learnt from them, also by way of other weights, as with `--single-item`."""
    count = 0
    while count != (count := len(tombstone.trained_on)):
        for entry in results:
            if not tombstone.trained_on.isdisjoint(_hashes(entry, "deps")):
                tombstone.trained_on |= {
                    out["md5"] for out in entry["outs"] if _is_trained(out["path"])
                }


def in_dvc_store(
    tombstone: Tombstone, dvc: DvcStore, results: Collection[LockEntry]
) -> Iterator[str]:
    """Keys, in an order in which deleting can be resumed. `results` are those of every store."""
    yield from map(object_key, sorted(tombstone.files & dvc.sizes.keys()))
    yield from map(object_key, _pictures(tombstone, dvc, results))
    yield from (key for key, entry in dvc.results.items() if involves(tombstone, entry))
    for item in dvc.store.list(_CHECKPOINTS) if tombstone.folders else ():
        if is_checkpoint_of(tombstone, dvc.store.read(item.key)[0]):
            yield item.key


def shows(tombstone: Tombstone, data: bytes) -> bool:
    """Whether a file is one of their images, or a shard with a crop of one."""
    if hashlib.sha256(data).hexdigest() in tombstone.images:
        return True
    return not {digest[:20].encode() for digest in tombstone.images}.isdisjoint(
        _MEMBER.findall(data)
    )


def is_checkpoint_of(tombstone: Tombstone, data: bytes) -> bool:
    """Its journal quotes its inputs' hashes. The copy of dvc.lock there has others', unquoted."""
    return any(f'"{name}"'.encode() in data for name in tombstone.folders)


def _pictures(tombstone: Tombstone, dvc: DvcStore, results: Collection[LockEntry]) -> list[str]:
    """Reports, then journals' pictures, then those journals' lists."""
    theirs, clean, stages = {}, set[str](), set()
    for name, files in dvc.folders.items():
        if files.get(RUN) in dvc.sizes and "curves.csv" in files:
            run = json.loads(dvc.read(files[RUN]))
            pictures = {md5 for file, md5 in files.items() if file.endswith(".png")}
            if may_show(run.get("provenance", {}).get("data_hashes", {}), tombstone.folders):
                theirs[name] = pictures
                stages.add(run["stage"])
            else:
                clean |= pictures  # A run without them drew the very same picture.
    # A report doesn't say what it came from, so it goes unless a lock entry clears it.
    cleared = {md5 for e in results if not involves(tombstone, e) for md5 in _hashes(e, "outs")}
    pages = {
        files[PAGE]
        for name, files in dvc.folders.items()
        if PAGE in files and FIGURES in files and name not in cleared
        if ("iris_evaluate" if "det.csv" in files else "face_evaluate") in stages
    }
    # While a folder's list is on a remote, `dvc push` takes all that it names to be there too.
    found = [*pages, *(set().union(*theirs.values()) - clean), *theirs]
    return [md5 for md5 in found if md5 in dvc.sizes]


def _is_trained(path: str) -> bool:
    return path.endswith(".safetensors") and path != _UNTRAINED


def involves(tombstone: Tombstone, entry: LockEntry) -> bool:
    return not tombstone.folders.isdisjoint([*_hashes(entry, "deps"), *_hashes(entry, "outs")])


def _hashes(entry: LockEntry, side: str) -> list[str]:
    return [item.get("md5", "") for item in entry.get(side, [])]


def _owners(dvc: DvcStore, files: list[SourceFile]) -> dict[str, str]:
    """By name: as the readers see it, or else as a stage once did."""
    known = (row for manifest in dvc.manifests.values() for row in manifest.rows if row.person)
    files, rows = sorted(files, key=lambda file: file.name), list[ManifestRow]()
    for reader in (read_irises, read_faces):
        with suppress(UserError):  # It is the other branch's data.
            rows = rows or [entry.row for entry in reader(*images_and_documents(files))]
    return {row.source: row.person for row in known} | owners_of(files, rows)
