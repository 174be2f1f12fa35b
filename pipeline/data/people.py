"""When two names are one person."""

import unicodedata


def person_key(name: str) -> str:
    """The same for every spelling of one name. Ledgers store its hash, so it must never change."""
    return plain(name).casefold()


def plain(name: str) -> str:
    """Names that look alike are one name: macOS splits accents off, and web pages harden spaces."""
    return unicodedata.normalize("NFKC", name)
