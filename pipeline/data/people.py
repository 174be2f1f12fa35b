"""When two names are one person."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace

from pipeline.data.manifest import Row


def person_key(name: str) -> str:
    """The same for every spelling of one name. Ledgers store its hash, so it must never change."""
    return plain(name).casefold()


def plain(name: str) -> str:
    """Names that look alike are one name: macOS splits accents off, and web pages harden spaces."""
    return unicodedata.normalize("NFKC", name)


class People:
    """Each person's spelling and split, from the first row that names them."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._first: dict[str, Row] = {}
        for row in rows:
            self._first.setdefault(person_key(row.person), row)

    def as_known(self, row: Row) -> Row:
        known = self._first.get(person_key(row.person), row)
        if (known.person, known.split) == (row.person, row.split):
            return row
        return replace(row, person=known.person, split=known.split)
