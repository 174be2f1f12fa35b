"""95% confidence intervals from a bootstrap over people.

Every condition gets the same resamples, so a difference between two conditions is paired.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """`draws[0]` is the point estimate, and the rest are its values in the bootstrap resamples."""

    draws: Values

    @property
    def value(self) -> float:
        return float(self.draws[0])

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.nanpercentile(self.draws[1:], (2.5, 97.5))
        return float(low), float(high)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.draws - other.draws)

    def text(self, style: str, factor: float = 1, unit: str = "") -> str:
        """Formats the value and its interval: `91.2% (88.0 to 94.1)` for the style `.1f`."""
        value, low, high = (format(factor * x, style) for x in (self.value, *self.interval))
        return f"{value}{unit} ({low} to {high})"


class Bootstrap:
    """Resamples people, and not images, because one person's images aren't independent.

    `counts` is (1 + resamples, people): how often each resample holds each person. Its first row is
    the sample itself.
    """

    def __init__(self, people: Sequence[str], resamples: int) -> None:
        self._index = {person: index for index, person in enumerate(sorted(set(people)))}
        size = len(self._index)
        resampled = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), resamples)
        self.counts = np.vstack([np.ones(size), resampled])

    def indices(self, people: Sequence[str]) -> NDArray[np.int64]:
        return np.array([self._index[person] for person in people], np.int64)

    def mean(self, values: Sequence[float], people: Sequence[str]) -> Estimate:
        """The mean of one value per image. `people` names the person in each image."""
        owners, size = self.indices(people), len(self._index)
        totals, images = np.bincount(owners, values, size), np.bincount(owners, minlength=size)
        with np.errstate(invalid="ignore"):
            return Estimate(self.counts @ totals / (self.counts @ images))

    def share_of_pairs(
        self, selected: NDArray[np.bool_], pairs: NDArray[np.bool_], people: Sequence[str]
    ) -> Estimate:
        """The share of `pairs` that is `selected`, or 0 in a resample that holds no pair.

        Both masks are (images, images).
        """
        owners = np.eye(len(self._index), dtype=np.float32)[self.indices(people)]

        def total(mask: NDArray[np.bool_]) -> Values:
            by_people = owners.T @ mask @ owners
            # A person drawn twice brings their own pairs twice, and never meets their copy.
            copies = (self.counts**2 - self.counts) @ by_people.diagonal()
            return np.asarray((self.counts @ by_people * self.counts).sum(axis=1) - copies)

        return Estimate(total(selected & pairs) / total(pairs).clip(min=1))
