"""Erases a person: first the tombstone, then the files, so that a run that dies can be repeated."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from filelock import FileLock

from biorestore import atomic
from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import CONFLICT, Entry
from pipeline.data.sources import SourceFile
from pipeline.site.captures import check_out_captures, current_ledger, save_ledger, version_captures
from pipeline.site.erasure import traces
from pipeline.site.erasure.base_data import (
    pointers_to_change,
    push_new_versions,
    require_checked_out,
)
from pipeline.site.erasure.dvc_stores import DvcStore, open_cache, open_remote, own_folders
from pipeline.site.erasure.originals import Step, is_a_copy
from pipeline.site.erasure.traces import Stored
from pipeline.site.erasure.workspace_files import in_workspace, leftovers
from pipeline.site.ingest.inbox import inbox_images
from pipeline.site.ingest.labels import MISLABELLED, images_to_judge
from pipeline.site.ledger import (
    LAYOUT,
    Capture,
    CaptureStatus,
    Ledger,
    Tombstone,
    read_ledger,
    tombstone_key,
)
from pipeline.site.tombstones import cache_tombstones
from pipeline.tracking.erasure import pictures_in_mlflow
from pipeline.workspace.remote import Remote, default_remote, dvc_add, object_key, site_store
from pipeline.workspace.shared_results import lock_entries

_SWEPT = paths.STATE / "swept"  # The tombstones that this workspace has acted on.
_EMPTY = hashlib.sha256().hexdigest()  # A failed capture, and any marker file: it shows no one.
_ANOTHERS = "of which this workspace has no record: if it is them, forget them where it came from"


@dataclass(frozen=True)
class Place:
    """Each step removes a file, or the person from it."""

    address: str
    steps: list[Step]


class Erasure:
    """All that is known of one person. Nothing changes until `carry_out`."""

    def __init__(self, key: str, ledger: Ledger) -> None:
        self.key, self.ledger = key, ledger
        self.tombstone = ledger.forgotten.get(key) or Tombstone(day=date.today())
        self._extent = _extent(self.tombstone)
        self._others: set[str] | None = None
        self._filed: list[SourceFile] = []
        self._stores: list[DvcStore] = []
        self._erased = set[str]().union(
            *(tombstone.files for tombstone in ledger.forgotten.values())
        )
        self.shared_zips: dict[str, Stored] = {}  # With others' files too, by DVC's hash.
        self.unreached: list[str] = []  # Where they may still be, and why.
        self.captures = {d: c for d, c in ledger.captures.items() if self._is_filed_as(c)}
        # One that is clearly another's eye, or that another claims too, isn't theirs to bar.
        self.tombstone.images |= {
            digest
            for digest, capture in self.captures.items()
            if capture.person and not capture.reason.startswith(MISLABELLED) and digest != _EMPTY
        }

    def owns(self, row: ManifestRow) -> bool:
        """An old manifest may have it under their name, and the ledger since under another's."""
        if row.sha256 in ("", _EMPTY):
            return False
        if row.sha256 in self.tombstone.images:
            return True
        if not self._bears_name(row):
            return False
        if known := self.ledger.captures.get(row.sha256):
            return known.status is CaptureStatus.SET_ASIDE
        # Nothing holds another copy of a file that was filed by hand: only `forget` may claim it.
        return row.layout == LAYOUT or (self._others is not None and row.sha256 not in self._others)

    def claim(self, present: Sequence[Entry]) -> list[Entry]:
        """Takes theirs of the workspace's images, and the captures that the inbox calls theirs."""
        rows = [entry.row for entry in present]
        labelled = (row for row in rows if row.person not in ("", row.key))
        self._others = {row.sha256 for row in labelled if not self._bears_name(row)}
        for digest, offer in images_to_judge(
            inbox_images(self.ledger.uploads), self.ledger
        ).items():
            named = {tombstone_key(name) for name, _ in offer.claims}
            if (
                named == {self.key}
                and digest != _EMPTY
                and (known := self.ledger.captures.get(digest))
            ):
                self.captures[digest] = known
                self.tombstone.images.add(digest)
        self.tombstone.images |= {row.sha256 for row in rows if self.owns(row)}
        # An image that another has too stays theirs, but is no longer learnt from under this name.
        theirs = [
            entry
            for entry in present
            if self.owns(entry.row)
            or (self._bears_name(entry.row) and entry.row.reason != CONFLICT)
        ]
        files = [entry.file for entry in theirs if entry.file]
        self._filed = list(filter(is_a_copy, files))
        self.unreached += [
            f"{file.full_path}, which isn't this workspace's own copy: delete it"
            for file in files
            if not is_a_copy(file)
        ]
        return theirs

    def find(self, workspaces: Sequence[Path], remotes: Sequence[Remote] = ()) -> list[Place]:
        """The workspaces come first, then DVC's cache and those remotes."""
        tombstone, self._stores = self.tombstone, [open_cache(), *self._opened(remotes)]
        own = own_folders(self._stores, self.ledger)
        for dvc in self._stores:
            self._claim_prepared(dvc, own)
        # It takes long, and the tombstone keeps what it finds.
        for dvc in self._stores if self._others is not None else ():
            self._claim_originals(dvc, own)
        for dvc in self._stores:
            traces.trace_prepared(tombstone, dvc)
        for dvc in self._stores:
            traces.trace_folders(tombstone, dvc)
        results = [entry for dvc in self._stores for entry in dvc.results.values()]
        results += lock_entries()
        traces.trace_weights(tombstone, results)

        places = [
            Place(str(workspace.resolve()), list(in_workspace(tombstone, workspace, self._filed)))
            for workspace in workspaces
        ]
        for dvc in self._stores:
            keys = traces.in_dvc_store(tombstone, dvc, results)
            places.append(Place(dvc.address, [partial(dvc.store.delete, key) for key in keys]))
        return places

    def find_everywhere(self, remotes: Sequence[Remote]) -> list[Place]:
        places = self.find([Path()], remotes)
        for pointer in pointers_to_change(self.tombstone, self.ledger, self._filed):
            require_checked_out(pointer, self._stores, self._erased)
        return places + [Place(*found) for found in pictures_in_mlflow(self.tombstone.folders)]

    def carry_out(self, places: Sequence[Place], replacing: str) -> None:
        """The others' data is stored anew before the versions that they shared with them go."""
        ledger, before = self.ledger, self.ledger.rows()
        ledger.forgotten[self.key] = self.tombstone
        self.tombstone.retrained &= _extent(self.tombstone) == self._extent
        ledger.captures = {
            digest: capture
            for digest, capture in ledger.captures.items()
            if digest not in self.captures and digest not in self.tombstone.images
        }
        for capture in self.blamed():
            capture.reason = f"{MISLABELLED}a forgotten person"
        if ledger.rows() != before:
            ledger.pointer = version_captures(ledger)
        save_ledger(ledger, replacing)
        cache_tombstones(ledger)
        _remove(places[:1])
        for pointer in pointers_to_change(self.tombstone, ledger, self._filed):
            dvc_add(pointer.with_suffix(""))
        push_new_versions(self.tombstone, ledger, self._stores)
        _remove(places[1:])

    def blamed(self) -> list[Capture]:
        """Set aside under another name, since they matched this person."""
        return [
            capture
            for capture in self.ledger.captures.values()
            if capture.reason.startswith(MISLABELLED)
            and tombstone_key(capture.reason.removeprefix(MISLABELLED).rpartition("/")[0])
            == self.key
        ]

    def _opened(self, remotes: Sequence[Remote]) -> Iterator[DvcStore]:
        for remote in remotes:
            try:
                yield open_remote(remote)
            except UserError as error:
                if isinstance(error, TransientError) and remote == default_remote():
                    raise
                self.unreached.append(f"The DVC remote {remote.name}. {error}".rstrip("."))

    def _claim_prepared(self, dvc: DvcStore, own: Collection[str]) -> None:
        found = traces.images_in_manifests(dvc, self.owns)
        self.tombstone.images.update(*(images for folder, images in found.items() if folder in own))
        for folder in (
            folder for folder, images in found.items() if images - self.tombstone.images
        ):
            self.unreached.append(f"{_located(dvc, folder)}, {_ANOTHERS}")

    def _claim_originals(self, dvc: DvcStore, own: Collection[str]) -> None:
        for folder in sorted(dvc.originals, key=lambda folder: folder not in own):
            for file in traces.in_originals(dvc, folder, self.key, self.owns):
                where = f"{file.name} at {_located(dvc, file.md5)}"
                if not file.is_readable:
                    if folder in own:
                        self.unreached.append(f"{where}, which can't be read: delete it")
                elif folder in own or (file.images <= self.tombstone.images and not file.others):
                    self.tombstone.images |= file.images
                    self.tombstone.files.add(file.md5)
                    if file.others:
                        self.shared_zips[file.md5] = file
                elif file.md5 not in self.tombstone.files:
                    self.unreached.append(f"{where}, {_ANOTHERS}")

    def _bears_name(self, row: ManifestRow) -> bool:
        return tombstone_key(row.person) == self.key

    def _is_filed_as(self, capture: Capture) -> bool:
        names = [capture.person] if capture.person else [name for name, _ in capture.claims]
        return self.key in map(tombstone_key, names)


@contextmanager
def locked_ledger() -> Iterator[tuple[Ledger | None, str]]:
    """With its tag, and its captures checked out."""
    with FileLock(paths.lock("ingest")):
        ledger, tag = current_ledger()
        if ledger and ledger.pointer:
            check_out_captures(ledger)
        yield ledger, tag


def erase_again(keys: Collection[str]) -> None:
    """Erases them again, everywhere: a run that was under way may have stored them anew."""
    for key in keys:
        with locked_ledger() as (ledger, tag):
            assert ledger is not None
            erasure, remote = Erasure(key, ledger), default_remote()
            erasure.carry_out(erasure.find_everywhere([*filter(None, [remote])]), tag)


def erase_local_copies(workspaces: Sequence[Path]) -> Ledger | None:
    """From this machine's cache and workspaces. Returns the ledger, if there was anyone to drop."""
    ledger, _ = read_ledger(site_store())
    if not (ledger and ledger.forgotten):
        return None
    marks = {key: f"{key}-{_extent(tombstone)}" for key, tombstone in ledger.forgotten.items()}
    swept = _SWEPT.read_text().split() if _SWEPT.exists() else []
    due = [key for key, mark in marks.items() if mark not in swept]
    for key in due:
        _remove(Erasure(key, ledger).find(workspaces))
    if not marks.keys() <= set(swept):  # Only once: they may belong to a command that is running.
        _remove([Place(str(workspace), list(leftovers(workspace))) for workspace in workspaces])
    cache_tombstones(ledger)
    settled = [marks[key] for key in marks.keys() - ledger.unsettled()]
    atomic.write(_SWEPT, " ".join([*marks, *settled]).encode())
    return ledger if due else None


def _extent(tombstone: Tombstone) -> int:
    return len(tombstone.images) + len(tombstone.trained_on)


def _located(dvc: DvcStore, md5: str) -> str:
    return f"{dvc.address.rstrip('/')}/{object_key(md5)}"


def _remove(places: Sequence[Place]) -> None:
    for place in places:
        for step in place.steps:
            step()
