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
from pipeline.site.erasure.originals import RemovalStep, is_workspace_copy
from pipeline.site.erasure.traces import StoredFile
from pipeline.site.erasure.workspace_files import scratch_steps, workspace_steps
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

_APPLIED = paths.STATE / "swept"  # The tombstones that this workspace has applied.
_EMPTY_FILE = hashlib.sha256().hexdigest()  # A failed capture or a marker file shows no one.
_UNKNOWN_ORIGIN = (
    "of which this workspace has no record: if it is them, forget them where it came from"
)


@dataclass(frozen=True)
class Location:
    """A workspace or store, with steps that each remove a file, or the person from a file."""

    address: str
    steps: list[RemovalStep]


class Erasure:
    """Finds all that is stored of one person. Nothing changes until `execute`."""

    def __init__(self, key: str, ledger: Ledger) -> None:
        self.key, self.ledger = key, ledger
        self.tombstone = ledger.forgotten.get(key) or Tombstone(day=date.today())
        self._initial_size = _size(self.tombstone)
        self._other_peoples_images: set[str] | None = None
        self._their_files: list[SourceFile] = []
        self._stores: list[DvcStore] = []
        self._erased = {md5 for earlier in ledger.forgotten.values() for md5 in earlier.files}
        self.shared_zips: dict[str, StoredFile] = {}  # Zips with others' files too, by hash.
        self.unreachable: list[str] = []  # Where the person may remain, and why.
        self.captures = {
            digest: capture
            for digest, capture in ledger.captures.items()
            if self._is_filed_as(capture)
        }
        # A capture that matches another eye, or that has two labels, may be someone else's.
        self.tombstone.images |= {
            digest
            for digest, capture in self.captures.items()
            if capture.person
            and not capture.reason.startswith(MISLABELLED)
            and digest != _EMPTY_FILE
        }

    def owns(self, row: ManifestRow) -> bool:
        """Whether an image is the person's.

        The ledger outranks a manifest, since an old manifest may have a label that was corrected
        later.
        """
        if row.sha256 in ("", _EMPTY_FILE):
            return False
        if row.sha256 in self.tombstone.images:
            return True
        if not self._has_their_name(row):
            return False
        if known := self.ledger.captures.get(row.sha256):
            return known.status is CaptureStatus.SET_ASIDE
        # A file that was filed by hand may be the only copy, so only `forget` may claim it.
        return row.layout == LAYOUT or (
            self._other_peoples_images is not None and row.sha256 not in self._other_peoples_images
        )

    def claim(self, present: Sequence[Entry]) -> list[Entry]:
        """Returns the person's images among those present, and adds them to the tombstone.

        It also adds the captures that the inbox has relabelled as theirs since the last ingest.
        """
        rows = [entry.row for entry in present]
        labelled = (row for row in rows if row.person not in ("", row.key))
        self._other_peoples_images = {
            row.sha256 for row in labelled if not self._has_their_name(row)
        }
        pending = images_to_judge(inbox_images(self.ledger.uploads), self.ledger)
        for digest, image in pending.items():
            claimed_keys = {tombstone_key(name) for name, _ in image.claims}
            if (
                claimed_keys == {self.key}
                and digest != _EMPTY_FILE
                and (known := self.ledger.captures.get(digest))
            ):
                self.captures[digest] = known
                self.tombstone.images.add(digest)
        self.tombstone.images |= {row.sha256 for row in rows if self.owns(row)}
        # An image that another person has too stays with that person, and loses this name.
        their_entries = [
            entry
            for entry in present
            if self.owns(entry.row)
            or (self._has_their_name(entry.row) and entry.row.reason != CONFLICT)
        ]
        files = [entry.file for entry in their_entries if entry.file]
        self._their_files = list(filter(is_workspace_copy, files))
        self.unreachable += [
            f"{file.full_path}, which isn't this workspace's own copy: delete it"
            for file in files
            if not is_workspace_copy(file)
        ]
        return their_entries

    def find(self, workspaces: Sequence[Path], remotes: Sequence[Remote] = ()) -> list[Location]:
        """Returns what to remove from the workspaces, then from DVC's cache and those remotes."""
        tombstone, self._stores = self.tombstone, [open_cache(), *self._open_remotes(remotes)]
        own = own_folders(self._stores, self.ledger)
        for dvc in self._stores:
            self._claim_prepared(dvc, own)
        # This search is slow, so it runs only after `claim`. The tombstone keeps what it finds.
        for dvc in self._stores if self._other_peoples_images is not None else ():
            self._claim_originals(dvc, own)
        for dvc in self._stores:
            traces.trace_prepared(tombstone, dvc)
        for dvc in self._stores:
            traces.trace_folders(tombstone, dvc)
        results = [entry for dvc in self._stores for entry in dvc.results.values()]
        results += lock_entries()
        traces.trace_weights(tombstone, results)

        locations = [
            Location(
                str(workspace.resolve()),
                list(workspace_steps(tombstone, workspace, self._their_files)),
            )
            for workspace in workspaces
        ]
        for dvc in self._stores:
            keys = traces.keys_to_delete(tombstone, dvc, results)
            locations.append(
                Location(dvc.address, [partial(dvc.store.delete, key) for key in keys])
            )
        return locations

    def find_everywhere(self, remotes: Sequence[Remote]) -> list[Location]:
        """Returns what to remove from this workspace first, then from DVC and MLflow."""
        locations = self.find([Path()], remotes)
        for pointer in pointers_to_change(self.tombstone, self.ledger, self._their_files):
            require_checked_out(pointer, self._stores, self._erased)
        return locations + [
            Location(*store_steps) for store_steps in pictures_in_mlflow(self.tombstone.folders)
        ]

    def execute(self, locations: Sequence[Location], replacing: str) -> None:
        """Saves the tombstone, then removes the files. `replacing` is the ledger's tag.

        Other people's data gets a new version in DVC before the old one, which they shared with
        this person, is deleted.
        """
        ledger, rows_before = self.ledger, self.ledger.rows()
        ledger.forgotten[self.key] = self.tombstone
        self.tombstone.retrained &= _size(self.tombstone) == self._initial_size
        ledger.captures = {
            digest: capture
            for digest, capture in ledger.captures.items()
            if digest not in self.captures and digest not in self.tombstone.images
        }
        for capture in self.mislabelled_matches():
            capture.reason = f"{MISLABELLED}a forgotten person"
        if ledger.rows() != rows_before:
            ledger.pointer = version_captures(ledger)
        save_ledger(ledger, replacing)
        cache_tombstones(ledger)
        _remove(locations[:1])
        for pointer in pointers_to_change(self.tombstone, ledger, self._their_files):
            dvc_add(pointer.with_suffix(""))
        push_new_versions(self.tombstone, ledger, self._stores)
        _remove(locations[1:])

    def mislabelled_matches(self) -> list[Capture]:
        """Returns the captures under other names that were set aside for matching this person."""
        return [
            capture
            for capture in self.ledger.captures.values()
            if capture.reason.startswith(MISLABELLED)
            and tombstone_key(capture.reason.removeprefix(MISLABELLED).rpartition("/")[0])
            == self.key
        ]

    def _open_remotes(self, remotes: Sequence[Remote]) -> Iterator[DvcStore]:
        for remote in remotes:
            try:
                yield open_remote(remote)
            except UserError as error:
                if isinstance(error, TransientError) and remote == default_remote():
                    raise
                self.unreachable.append(f"The DVC remote {remote.name}. {error}".rstrip("."))

    def _claim_prepared(self, dvc: DvcStore, own: Collection[str]) -> None:
        images_by_folder = traces.images_in_manifests(dvc, self.owns)
        self.tombstone.images.update(
            *(images for folder, images in images_by_folder.items() if folder in own)
        )
        for folder, images in images_by_folder.items():
            if images - self.tombstone.images:
                self.unreachable.append(f"{_address_of(dvc, folder)}, {_UNKNOWN_ORIGIN}")

    def _claim_originals(self, dvc: DvcStore, own: Collection[str]) -> None:
        for folder in sorted(dvc.originals, key=lambda folder: folder not in own):
            for file in traces.search_originals(dvc, folder, self.key, self.owns):
                where = f"{file.name} at {_address_of(dvc, file.md5)}"
                if not file.is_readable:
                    if folder in own:
                        self.unreachable.append(f"{where}, which can't be read: delete it")
                elif folder in own or (file.images <= self.tombstone.images and not file.others):
                    self.tombstone.images |= file.images
                    self.tombstone.files.add(file.md5)
                    if file.others:
                        self.shared_zips[file.md5] = file
                elif file.md5 not in self.tombstone.files:
                    self.unreachable.append(f"{where}, {_UNKNOWN_ORIGIN}")

    def _has_their_name(self, row: ManifestRow) -> bool:
        return tombstone_key(row.person) == self.key

    def _is_filed_as(self, capture: Capture) -> bool:
        names = [capture.person] if capture.person else [name for name, _ in capture.claims]
        return self.key in map(tombstone_key, names)


@contextmanager
def locked_ledger() -> Iterator[tuple[Ledger | None, str]]:
    """Takes the ingest lock, checks the captures out, and yields the ledger and its tag."""
    with FileLock(paths.lock("ingest")):
        ledger, tag = current_ledger()
        if ledger and ledger.pointer:
            check_out_captures(ledger)
        yield ledger, tag


def erase_again(keys: Collection[str]) -> None:
    """Repeats these erasures, since a run that was under way may have stored the people again."""
    for key in keys:
        with locked_ledger() as (ledger, tag):
            assert ledger is not None
            erasure, remote = Erasure(key, ledger), default_remote()
            erasure.execute(erasure.find_everywhere([*filter(None, [remote])]), tag)


def erase_local_copies(workspaces: Sequence[Path]) -> Ledger | None:
    """Applies new tombstones to this machine's DVC cache and workspaces.

    Returns the ledger if there was any to apply, and else None.
    """
    ledger, _ = read_ledger(site_store())
    if not (ledger and ledger.forgotten):
        return None
    # A mark names a tombstone at its present size. It is recorded once a retraining has followed,
    # so until then the tombstone is applied again on every run.
    marks = {key: f"{key}-{_size(tombstone)}" for key, tombstone in ledger.forgotten.items()}
    applied = _APPLIED.read_text().split() if _APPLIED.exists() else []
    due = [key for key, mark in marks.items() if mark not in applied]
    for key in due:
        _remove(Erasure(key, ledger).find(workspaces))
    if not marks.keys() <= set(applied):  # Only once, since a running command may own them.
        _remove(
            [Location(str(workspace), list(scratch_steps(workspace))) for workspace in workspaces]
        )
    cache_tombstones(ledger)
    settled = [marks[key] for key in marks.keys() - ledger.unsettled()]
    atomic.write(_APPLIED, " ".join([*marks, *settled]).encode())
    return ledger if due else None


def _size(tombstone: Tombstone) -> int:
    """A tombstone only grows, so a change in this number means that more was found."""
    return len(tombstone.images) + len(tombstone.trained_on)


def _address_of(dvc: DvcStore, md5: str) -> str:
    return f"{dvc.address.rstrip('/')}/{object_key(md5)}"


def _remove(locations: Sequence[Location]) -> None:
    for location in locations:
        for step in location.steps:
            step()
