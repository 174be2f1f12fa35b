"""Finds captures that, unrestored, clearly match a different eye from the one on their label."""

from collections import Counter
from collections.abc import Sequence

from biorestore.iris.matchers.iris_code import (
    CERTAIN_MATCH,
    DEFAULT_THRESHOLD,
    IrisCode,
    hamming_distances,
)
from pipeline.site.ledger import Label

PEERS_PER_EYE = 4  # The most new captures of one eye that vote.
_BATCH_SIZE = 512
LabelledCode = tuple[Label, IrisCode]


def matching_other_eyes(
    new: Sequence[LabelledCode], known: Sequence[LabelledCode]
) -> list[Label | None]:
    """Returns, for each new capture, the other eye that it belongs to, or None if its label holds.

    Each matching capture is a vote for its own label. Votes of `known` captures outweigh any number
    of new ones. Among new captures the majority decides, and in a tie neither label is trusted.
    """
    counts: Counter[Label] = Counter()
    peers = []
    for index, (label, _) in enumerate(new):
        counts[label] += 1
        peers += [index] if counts[label] <= PEERS_PER_EYE else []
    gallery = [*known, *(new[index] for index in peers)]
    new_indices = [None] * len(known) + peers

    owners = []
    for start in range(0, len(new), _BATCH_SIZE):
        batch = new[start : start + _BATCH_SIZE]
        distances = hamming_distances([code for _, code in batch], [code for _, code in gallery])
        for index, ((label, _), row) in enumerate(zip(batch, distances, strict=True), start):
            known_votes, new_votes = Counter[Label](), Counter({label: 1})
            for column in (row <= DEFAULT_THRESHOLD).nonzero()[0]:
                candidate = gallery[column][0]
                if new_indices[column] != index and (
                    candidate == label or row[column] <= CERTAIN_MATCH
                ):
                    (known_votes if new_indices[column] is None else new_votes)[candidate] += 1
            new_votes[label] = min(new_votes[label], PEERS_PER_EYE)  # The cap on every label.
            owners.append(_winning_other_label(label, known_votes or new_votes))
    return owners


def _winning_other_label(label: Label, votes: Counter[Label]) -> Label | None:
    rivals = [
        candidate
        for candidate, count in votes.most_common()
        if candidate != label and count >= votes[label]
    ]
    return rivals[0] if rivals else None
