"""95% intervals from resampling people, with the same draws for every arm, so that they pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """`draws[0]` is the figure itself; the rest are its values over the resamples."""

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
        """Such as `91.2% (88.0 to 94.1)`, for the format `.1f`."""
        value, low, high = (format(factor * x, style) for x in (self.value, *self.interval))
        return f"{value}{unit} ({low} to {high})"


class Bootstrap:
    """`counts` is (1 + resamples, people): how often each draw holds each person."""

    def __init__(self, people: Sequence[str], resamples: int) -> None:
        self._index = {person: index for index, person in enumerate(sorted(set(people)))}
        size = len(self._index)
        draws = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), resamples)
        self.counts = np.vstack([np.ones(size), draws])

    def indices(self, people: Sequence[str]) -> NDArray[np.int64]:
        return np.array([self._index[person] for person in people], np.int64)

    def mean(self, values: Sequence[float], people: Sequence[str]) -> Estimate:
        """Of one value an image, where `people` says whose each image is."""
        owners, size = self.indices(people), len(self._index)
        totals, images = np.bincount(owners, values, size), np.bincount(owners, minlength=size)
        with np.errstate(invalid="ignore"):
            return Estimate(self.counts @ totals / (self.counts @ images))

    def share_of_pairs(
        self, chosen: NDArray[np.bool_], pairs: NDArray[np.bool_], people: Sequence[str]
    ) -> Estimate:
        """Both masks are (images, images). The share is 0 in a draw that holds no pair."""
        owners = np.eye(len(self._index), dtype=np.float32)[self.indices(people)]

        def total(mask: NDArray[np.bool_]) -> Values:
            by_people = owners.T @ mask @ owners
            # A person drawn twice brings their own pairs twice, and never meets their copy.
            copies = (self.counts**2 - self.counts) @ by_people.diagonal()
            return np.asarray((self.counts @ by_people * self.counts).sum(axis=1) - copies)

        return Estimate(total(chosen & pairs) / total(pairs).clip(min=1))
