"""Every probe against every gallery entry, where some of either may be missing."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from pipeline.iris.geometry import Floats

FAILED = 1.0  # The distance of a pair that can't be compared: no threshold accepts it.
_PROBES_AT_ONCE = 512
Features = Sequence[NDArray[np.generic] | None]


def tabulate(
    compare: Callable[[Floats, Floats], Floats], probes: Features, gallery: Features
) -> Floats:
    """`compare` is given two stacks of features, and returns the distances between them."""
    result = np.full((len(probes), len(gallery)), FAILED, np.float32)
    columns, right = _stack(gallery)
    for start in range(0, len(probes) if columns else 0, _PROBES_AT_ONCE):
        rows, left = _stack(probes[start : start + _PROBES_AT_ONCE])
        if rows:
            result[np.ix_([start + row for row in rows], columns)] = compare(left, right)
    return result


def _stack(features: Features) -> tuple[list[int], Floats]:
    present = [index for index, one in enumerate(features) if one is not None]
    return present, np.array([features[index] for index in present], np.float32)
