"""A fair few of each eye's images, where all of them would take too long."""

from collections import defaultdict
from collections.abc import Sequence

from pipeline.data.manifest import Row


def few_per_eye(rows: Sequence[Row], per_eye: int, most_eyes: int | None = None) -> list[int]:
    """Indices into `rows`. Eyes with two images come first, since only they can be matched."""
    eyes = defaultdict(list)
    for index, row in enumerate(rows):
        eyes[row.person, row.eye].append(index)
    paired_first = sorted(eyes.values(), key=lambda indices: len(indices) < 2)
    return [index for indices in paired_first[:most_eyes] for index in indices[:per_eye]]
