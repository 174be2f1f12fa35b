"""A known person's other eye, sent under a new name, which no match of its own can reveal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.data.manifest import ManifestRow
from pipeline.data.splits import split_of
from pipeline.iris.datasets.leakage import log_alias
from pipeline.iris.params import IrisCropParams
from pipeline.site.ingest.labels import mislabelled_reason
from pipeline.site.ledger import Ledger


def withhold_aliases(ledger: Ledger, base: Sequence[ManifestRow], crop: IrisCropParams) -> None:
    """Takes a second name's captures out of their split, for as long as the evidence stands.

    They stay stored, because one mislabelled file may be all the evidence that there is.
    """
    withheld = set()
    for name, first in _aliases(ledger, base):
        split, first_split = split_of(name, crop), split_of(first, crop)
        if split != first_split:
            withheld.add(name)
            log_alias(name, split, first, first_split)
    for capture in ledger.captures.values():
        if capture.in_use:
            split = capture.split or split_of(capture.person, crop)
            capture.split = "" if capture.person in withheld else split


def _aliases(ledger: Ledger, base: Sequence[ManifestRow]) -> Iterator[tuple[str, str]]:
    """A name and an earlier one, if a capture joins them and no eye tells them apart."""
    eyes, in_base = defaultdict(set), {row.person for row in base}
    for row in (*base, *ledger.rows()):
        eyes[row.person].add(row.eye)
    owners = {mislabelled_reason((person, eye)): person for person in eyes for eye in eyes[person]}
    pairs = {
        (capture.person, owner)
        for capture in ledger.captures.values()
        if (owner := owners.get(capture.reason)) and eyes[capture.person]
        if not eyes[capture.person] & {capture.eye, *eyes[owner]}
    }
    for name, owner in sorted(pairs):
        if name not in in_base:
            yield name, owner
        elif owner not in in_base:
            yield owner, name
