"""Finds captures that, unrestored, clearly belong to another eye than their label says."""

from collections import Counter
from collections.abc import Sequence

from biorestore.iris.matchers.iris_code import (
    CERTAIN_MATCH,
    DEFAULT_THRESHOLD,
    IrisCode,
    hamming_distances,
)
from pipeline.site.ledger import Label

PEERS_PER_EYE = 4
_AT_ONCE = 512
Labelled = tuple[Label, IrisCode]


def true_owners(new: Sequence[Labelled], known: Sequence[Labelled]) -> list[Label | None]:
    """For each new capture, the other eye that it belongs to, or None.

    An eye that is already known outvotes any number of new captures. Among those, the majority
    decides, and in a tie neither label is trusted.
    """
    seen: Counter[Label] = Counter()
    peers = []
    for index, (label, _) in enumerate(new):
        seen[label] += 1
        peers += [index] if seen[label] <= PEERS_PER_EYE else []
    gallery = [*known, *(new[index] for index in peers)]
    origins = [None] * len(known) + peers

    owners = []
    for start in range(0, len(new), _AT_ONCE):
        part = new[start : start + _AT_ONCE]
        table = hamming_distances([code for _, code in part], [code for _, code in gallery])
        for index, ((label, _), row) in enumerate(zip(part, table, strict=True), start):
            earlier, tonight = Counter[Label](), Counter({label: 1})
            for column in (row <= DEFAULT_THRESHOLD).nonzero()[0]:
                other = gallery[column][0]
                if origins[column] != index and (other == label or row[column] <= CERTAIN_MATCH):
                    (earlier if origins[column] is None else tonight)[other] += 1
            tonight[label] = min(tonight[label], PEERS_PER_EYE)  # No rival can have more.
            owners.append(_rival(label, earlier or tonight))
    return owners


def _rival(label: Label, votes: Counter[Label]) -> Label | None:
    rivals = [
        other for other, count in votes.most_common() if other != label and count >= votes[label]
    ]
    return rivals[0] if rivals else None
