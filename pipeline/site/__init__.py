"""A capture site: its ledger, ingesting captures, gating models and erasing people."""


def count_of(number: int, noun: str) -> str:
    """Returns "1 file" or "2 files", for a noun whose plural is regular."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
