"""Keeps a forgotten person out of the data, whichever way their images come back."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from biorestore import atomic
from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.data.manifest import Manifest, ManifestRow
from pipeline.data.scan import Entry
from pipeline.site.ledger import Ledger, Tombstone, read_ledger, tombstone_key
from pipeline.workspace.remote import site_store

_Tombstones = TypeAdapter(dict[str, Tombstone])


def cache_tombstones(ledger: Ledger) -> None:
    """Keeps a copy of the tombstones in the workspace, for when the remote can't be reached."""
    if (cache := paths.state_folder() / paths.FORGOTTEN.name).exists() or ledger.forgotten:
        atomic.write(cache, _Tombstones.dump_json(ledger.forgotten))


def cached_tombstones() -> dict[str, Tombstone]:
    cache = paths.state_folder() / paths.FORGOTTEN.name
    return _Tombstones.validate_json(cache.read_bytes()) if cache.exists() else {}


def forgotten_filter() -> Callable[[ManifestRow], bool]:
    """Returns a test of whether an image is a forgotten person's, by its content or its label."""
    with suppress(TransientError):  # A stage must run while the remote is down.
        if ledger := read_ledger(site_store())[0]:
            cache_tombstones(ledger)
    tombstones = cached_tombstones()
    images = {digest for tombstone in tombstones.values() for digest in tombstone.images}
    return lambda row: row.sha256 in images or tombstone_key(row.person) in tombstones


def require_not_forgotten(entries: Sequence[Entry]) -> None:
    """Checks files that are about to be tracked.

    They are read only if anyone has been forgotten.
    """
    is_forgotten = forgotten_filter()
    for entry in entries if cached_tombstones() else ():
        if entry.file and is_forgotten(replace(entry.row, sha256=entry.file.sha256())):
            raise UserError(f"{entry.row.source} is of a person who was forgotten: leave them out.")


def require_no_one_forgotten(folder: Path) -> None:
    """Checks a stage's prepared data, and if it fails removes it before DVC can store it."""
    manifest = Manifest.read(folder)
    if not manifest.is_sample and (row := next(filter(forgotten_filter(), manifest.kept()), None)):
        shutil.rmtree(folder)
        raise UserError(
            f"{row.source} is of a person who was forgotten: run `biorestore forget` again with "
            "the name that was forgotten, which removes it."
        )
