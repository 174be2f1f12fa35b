"""Finds aliases: second names under which a known person's captures arrive.

The eye that is already known shows up as mislabelled. The other eye matches nothing, and would put
the same person into two splits.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.data.manifest import ManifestRow
from pipeline.data.splits import split_of
from pipeline.iris.datasets.leakage import log_alias
from pipeline.iris.params import IrisCropParams
from pipeline.site.ingest.labels import mislabelled_reason
from pipeline.site.ledger import Ledger


def withhold_aliases(ledger: Ledger, base: Sequence[ManifestRow], crop: IrisCropParams) -> None:
    """Takes an alias's captures out of their split, for as long as the evidence stands.

    They stay stored, because one mislabelled file may be all the evidence that there is.
    """
    withheld = set()
    for alias, original in _aliases(ledger, base):
        split, original_split = split_of(alias, crop), split_of(original, crop)
        if split != original_split:
            withheld.add(alias)
            log_alias(alias, split, original, original_split)
    for capture in ledger.captures.values():
        if capture.in_use:
            split = capture.split or split_of(capture.person, crop)
            capture.split = "" if capture.person in withheld else split


def _aliases(ledger: Ledger, base: Sequence[ManifestRow]) -> Iterator[tuple[str, str]]:
    """Yields (alias, original) for two names that a capture joins and that no eye tells apart."""
    eyes, in_base = defaultdict(set), {row.person for row in base}
    for row in (*base, *ledger.rows()):
        eyes[row.person].add(row.eye)
    person_by_reason = {
        mislabelled_reason((person, eye)): person for person in eyes for eye in eyes[person]
    }
    pairs = {
        (capture.person, owner)
        for capture in ledger.captures.values()
        if (owner := person_by_reason.get(capture.reason)) and eyes[capture.person]
        if not eyes[capture.person] & {capture.eye, *eyes[owner]}
    }
    for name, owner in sorted(pairs):
        if name not in in_base:
            yield name, owner
        elif owner not in in_base:
            yield owner, name
