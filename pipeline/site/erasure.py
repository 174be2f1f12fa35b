"""Erases a person: first the tombstone, then the files, so that a run that dies can be repeated."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from filelock import FileLock

from pipeline import atomic, paths, sharing
from pipeline.data.manifest import Row
from pipeline.site.inbox import offers
from pipeline.site.ingest import check_out, current_ledger, save_ledger, version_captures
from pipeline.site.labels import BLAME, due_offers
from pipeline.site.ledger import (
    LAYOUT,
    Capture,
    Fate,
    Ledger,
    Tombstone,
    read_ledger,
    tombstone_key,
)
from pipeline.site.traces import in_dvc_store, in_workspace, trace
from pipeline.storage import FolderStore, Store

_SWEPT = paths.STATE / "swept"  # The tombstones that this workspace has acted on.


@dataclass(frozen=True)
class Place:
    address: str
    store: Store
    keys: list[str]


class Erasure:
    """All that is known of one person. Nothing changes until `carry_out`."""

    def __init__(self, key: str, ledger: Ledger) -> None:
        self.key, self.ledger = key, ledger
        self.stone = ledger.forgotten.get(key) or Tombstone(day=date.today())
        self._extent = _extent(self.stone)
        self._others: set[str] | None = None
        self.captures = {d: c for d, c in ledger.captures.items() if self._is_filed_as(c)}
        # One that is clearly another's eye, or that another claims too, isn't theirs to bar.
        self.stone.images |= {
            digest
            for digest, capture in self.captures.items()
            if capture.person and not capture.reason.startswith(BLAME)
        }

    def owns(self, row: Row) -> bool:
        """An old manifest may have it under their name, and the ledger since under another's."""
        if row.sha256 in self.stone.images:
            return True
        if tombstone_key(row.person) != self.key:
            return False
        if known := self.ledger.captures.get(row.sha256):
            return known.fate is Fate.SET_ASIDE
        # Nothing holds another copy of a file that was filed by hand: only `forget` may claim it.
        return row.layout == LAYOUT or (self._others is not None and row.sha256 not in self._others)

    def claim(self, present: Sequence[Row]) -> None:
        """Takes theirs of the workspace's captures, and those that the inbox now calls theirs."""
        self._others = {row.sha256 for row in present if tombstone_key(row.person) != self.key}
        for digest, offer in due_offers(offers(self.ledger.uploads), self.ledger).items():
            named = {tombstone_key(name) for name, _ in offer.claims}
            if named == {self.key} and (known := self.ledger.captures.get(digest)):
                self.captures[digest] = known
                self.stone.images.add(digest)
        self.stone.images |= {row.sha256 for row in present if self.owns(row)}

    def find(self, workspaces: Sequence[Path], with_remote: bool) -> list[Place]:
        stores: dict[str, Store] = {str(cache := sharing.cache_folder()): FolderStore(cache)}
        if with_remote and (remote := sharing.default_remote()):
            stores[remote.address] = remote.store()
        for store in stores.values():
            trace(self.stone, store, self.owns)
        folders = {str(folder.resolve()): FolderStore(folder) for folder in workspaces}
        return [
            *(Place(name, s, list(in_workspace(self.stone, s))) for name, s in folders.items()),
            *(Place(name, s, list(in_dvc_store(self.stone, s))) for name, s in stores.items()),
        ]

    def carry_out(self, places: Sequence[Place], replacing: str) -> None:
        ledger, before = self.ledger, self.ledger.rows()
        ledger.forgotten[self.key] = self.stone
        self.stone.retrained &= _extent(self.stone) == self._extent
        ledger.captures = {
            digest: capture
            for digest, capture in ledger.captures.items()
            if digest not in self.captures and digest not in self.stone.images
        }
        for capture in self.blamed():
            capture.reason = f"{BLAME}a forgotten person"
        if ledger.rows() != before:
            ledger.pointer = version_captures(ledger)
        save_ledger(ledger, replacing)
        _remove(places)

    def blamed(self) -> list[Capture]:
        """Set aside under another name, since they matched this person."""
        return [
            capture
            for capture in self.ledger.captures.values()
            if capture.reason.startswith(BLAME)
            and tombstone_key(capture.reason.removeprefix(BLAME).rpartition("/")[0]) == self.key
        ]

    def _is_filed_as(self, capture: Capture) -> bool:
        names = [capture.person] if capture.person else [name for name, _ in capture.claims]
        return self.key in map(tombstone_key, names)


@contextmanager
def holding_the_ledger() -> Iterator[tuple[Ledger | None, str]]:
    """With its tag, and its captures checked out."""
    with FileLock(paths.lock("ingest")):
        ledger, tag = current_ledger()
        if ledger and ledger.pointer:
            check_out(ledger)
        yield ledger, tag


def finish(keys: Collection[str]) -> None:
    """Erases them again, everywhere: a run that was under way may have stored them anew."""
    for key in keys:
        with holding_the_ledger() as (ledger, tag):
            assert ledger is not None
            erasure = Erasure(key, ledger)
            erasure.carry_out(erasure.find([Path()], with_remote=True), tag)


def drop_copies(workspaces: Sequence[Path]) -> Ledger | None:
    """From this machine's cache and workspaces. Returns the ledger, if there was anyone to drop."""
    ledger, _ = read_ledger(sharing.site_store())
    if not (ledger and ledger.forgotten):
        return None
    marks = {key: f"{key}-{_extent(stone)}" for key, stone in ledger.forgotten.items()}
    swept = _SWEPT.read_text().split() if _SWEPT.exists() else []
    due = [key for key, mark in marks.items() if mark not in swept]
    for key in due:
        _remove(Erasure(key, ledger).find(workspaces, with_remote=False))
    atomic.write(_SWEPT, " ".join(marks[key] for key in marks.keys() - ledger.unsettled()).encode())
    return ledger if due else None


def _extent(stone: Tombstone) -> int:
    return len(stone.images) + len(stone.trained_on)


def _remove(places: Sequence[Place]) -> None:
    for place in places:
        for key in place.keys:
            place.store.delete(key)
            if key.startswith(f"{paths.CAPTURES.as_posix()}/"):
                _remove_empty_folders(Path(place.address), Path(key))


def _remove_empty_folders(workspace: Path, capture: Path) -> None:
    """Those of a capture that was filed by hand bear the person's name."""
    for folder in capture.relative_to(paths.CAPTURES).parents[:-1]:
        with suppress(OSError):
            (workspace / paths.CAPTURES / folder).rmdir()
