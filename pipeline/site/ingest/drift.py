"""How new captures' quality differs from that of the data a model was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class QualityDrift:
    """`outside` is the share of new captures beyond the training data's middle 90%."""

    measure: str
    training_median: float
    new_median: float
    outside: float


def measure_drift(
    training: Sequence[Mapping[str, float]], new: Sequence[Mapping[str, float]]
) -> list[QualityDrift]:
    """Compares each quality measure. Both arguments have one image's measures in each item."""
    names = [name for name in new[0] if name in training[0]] if training and new else []
    if "texture" not in names:  # Version 0.1.0 stored none, and measured sharpness in another way.
        names = [name for name in names if name != "sharpness"]
    drifts = []
    for name in names:
        training_values, new_values = (
            np.array([quality[name] for quality in group]) for group in (training, new)
        )
        low, median, high = np.quantile(training_values, (0.05, 0.5, 0.95))
        outside = float(((new_values < low) | (new_values > high)).mean())
        drifts.append(QualityDrift(name, float(median), float(np.median(new_values)), outside))
    return drifts
