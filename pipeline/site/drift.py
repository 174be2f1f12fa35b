"""How new captures' quality differs from that of the data a model was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from pipeline.iris.quality import Quality


@dataclass(frozen=True)
class Shift:
    """`outside` is the share of new captures beyond the training data's middle 90%."""

    measure: str
    training_median: float
    new_median: float
    outside: float


def shifts(
    training: Sequence[Mapping[str, float]], new: Sequence[Mapping[str, float]]
) -> list[Shift]:
    found = []
    for name in (field.name for field in fields(Quality) if training and new):
        old, fresh = (np.array([quality[name] for quality in group]) for group in (training, new))
        low, middle, high = np.quantile(old, (0.05, 0.5, 0.95))
        outside = float(((fresh < low) | (fresh > high)).mean())
        found.append(Shift(name, float(middle), float(np.median(fresh)), outside))
    return found
