"""When two names are one person, and whether that person trains, validates or tests."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace

from pipeline.core.params import PreparationParams
from pipeline.core.seeds import seed_for
from pipeline.data.manifest import ManifestRow

SPLITS = ("train", "val", "test")


def split_of(person: str, params: PreparationParams) -> str:
    """The split follows from a hash of the name alone, so adding data never moves anyone."""
    position = seed_for("split", person) / 2**64
    if position < params.test_fraction:
        return "test"
    return "val" if position < params.test_fraction + params.val_fraction else "train"


def person_key(name: str) -> str:
    """A key that all spellings of a name share. Ledgers store its hash, so it must never change."""
    return normalize_name(name).casefold()


def normalize_name(name: str) -> str:
    """Unifies look-alike names: macOS decomposes accents, and web pages use no-break spaces."""
    return unicodedata.normalize("NFKC", name)


class KnownPeople:
    """Each person's spelling and split, from the first row that names them."""

    def __init__(self, rows: Iterable[ManifestRow]) -> None:
        self._first: dict[str, ManifestRow] = {}
        for row in rows:
            self._first.setdefault(person_key(row.person), row)

    def as_known(self, row: ManifestRow) -> ManifestRow:
        known = self._first.get(person_key(row.person), row)
        if (known.person, known.split) == (row.person, row.split):
            return row
        return replace(row, person=known.person, split=known.split)
