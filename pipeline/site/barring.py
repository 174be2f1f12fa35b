"""Keeps a forgotten person out of the data, whichever way their images come back."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from pipeline import atomic, paths, sharing
from pipeline.data.manifest import Manifest, Row
from pipeline.data.survey import Entry
from pipeline.errors import PassingError, UserError
from pipeline.site.ledger import Ledger, Tombstone, read_ledger, tombstone_key

_Tombstones = TypeAdapter(dict[str, Tombstone])


def remember(ledger: Ledger) -> None:
    if (copy := paths.lasting_state() / paths.FORGOTTEN.name).exists() or ledger.forgotten:
        atomic.write(copy, _Tombstones.dump_json(ledger.forgotten))


def remembered() -> dict[str, Tombstone]:
    copy = paths.lasting_state() / paths.FORGOTTEN.name
    return _Tombstones.validate_json(copy.read_bytes()) if copy.exists() else {}


def barred() -> Callable[[Row], bool]:
    """Whether an image is a forgotten person's, by its content or by its label."""
    with suppress(PassingError):  # A stage must run while the remote is away.
        if ledger := read_ledger(sharing.site_store())[0]:
            remember(ledger)
    stones = remembered()
    images = {digest for stone in stones.values() for digest in stone.images}
    return lambda row: row.sha256 in images or tombstone_key(row.person) in stones


def require_welcome(entries: Sequence[Entry]) -> None:
    """Of files that are about to be tracked. They are only read if anyone was ever forgotten."""
    is_barred = barred()
    for entry in entries if remembered() else ():
        if entry.file and is_barred(replace(entry.row, sha256=entry.file.sha256())):
            raise UserError(f"{entry.row.source} is of a person who was forgotten: leave them out.")


def require_no_one_forgotten(folder: Path) -> None:
    """In a stage's prepared data, which is removed before DVC can store it."""
    manifest = Manifest.read(folder)
    if not manifest.is_sample and (row := next(filter(barred(), manifest.kept()), None)):
        shutil.rmtree(folder)
        raise UserError(
            f"{row.source} is of a person who was forgotten: run `biorestore forget` again with "
            "the name that was forgotten, which removes it."
        )
