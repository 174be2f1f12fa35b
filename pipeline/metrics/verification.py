"""Verification error rates, from the distances between probes and a gallery."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from pipeline.core.parallel import thread_map
from pipeline.data.manifest import ManifestRow
from pipeline.metrics.bootstrap import Bootstrap, Estimate, Values

# Distances, from 0 to 1, are counted in steps this fine, so that a resample needs no sorting.
STEPS = 10_000
FAR_TARGETS = {"tar_at_far_0_001": 0.001, "tar_at_far_0_01": 0.01, "tar_at_far_0_1": 0.1}
_MAX_BATCH_WEIGHTS, _MAX_BATCH_TRIALS = 2**22, 2**19
_MIN_DENSITY = 0.04  # From this many trials for each entry, a dense product is the quicker.


@dataclass(frozen=True)
class VerificationProtocol:
    """The genuine and impostor pairs, as (probes, gallery) masks. Each eye is its own class."""

    probes: Sequence[ManifestRow]
    gallery: Sequence[ManifestRow]

    def _same(self, *columns: str) -> NDArray[np.bool_]:
        labels = [
            "/".join(getattr(row, c) for c in columns) for row in (*self.probes, *self.gallery)
        ]
        codes = np.unique(labels, return_inverse=True)[1]
        return np.asarray(codes[: len(self.probes), None] == codes[len(self.probes) :])

    @property
    def genuine(self) -> NDArray[np.bool_]:
        """Pairs of one eye. A probe is never compared with its own source image."""
        return self._same("person", "eye") & ~self._same("key")

    @property
    def impostor(self) -> NDArray[np.bool_]:
        return ~self._same("person", "eye")

    def recognised(self, matched: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The probes that match at least half of their eye's gallery images."""
        genuine = self.genuine
        return np.asarray(2 * (matched & genuine).sum(axis=1) >= genuine.sum(axis=1))


class RocCurves:
    """The shares of genuine and impostor trials that each threshold accepts, in each resample.

    `tar` and `far` are (1, STEPS + 1): the curves of the sample itself. A comparison that failed
    has the distance 1, which only the last threshold accepts.
    """

    def __init__(
        self, distances: NDArray[np.floating], protocol: VerificationProtocol, people: Bootstrap
    ) -> None:
        probes, gallery = (
            people.indices([row.person for row in rows])
            for rows in (protocol.probes, protocol.gallery)
        )
        genuine, impostor = (
            _histogram(distances, trials, probes, gallery, people.counts)
            for trials in (protocol.genuine, protocol.impostor)
        )
        # The resamples' curves keep only their ends, and the steps at which one of them rises.
        self._steps = np.union1d(np.flatnonzero(genuine[:, 0] + impostor[:, 0]), (0, STEPS))
        self._tar, self._far = (_accepted(one[self._steps].T) for one in (genuine, impostor))
        self.tar, self.far = (_accepted(one[:, :1].T) for one in (genuine, impostor))

    def metrics(self) -> dict[str, Estimate]:
        tars = {name: self.tar_at(far) for name, far in FAR_TARGETS.items()}
        return {"eer": self.eer(), "auc": self.auc(), **tars, "d_prime": self.d_prime()}

    def threshold(self, far: float) -> float:
        """The largest distance that accepts no more than this share of the impostors."""
        return (int((self.far[0] <= far).sum()) - 1) / STEPS

    def at_threshold(self, threshold: float) -> tuple[Estimate, Estimate]:
        """Returns the TAR and the FAR."""
        step = np.searchsorted(self._steps, max(0, round(threshold * STEPS)), side="right") - 1
        return Estimate(self._tar[:, step].copy()), Estimate(self._far[:, step].copy())

    def tar_at(self, far: float) -> Estimate:
        return Estimate((self._tar * (self._far <= far)).max(axis=1))

    def auc(self) -> Estimate:
        tar, far = _from_zero(self._tar), _from_zero(self._far)
        return Estimate(np.asarray(np.trapezoid(tar, far, axis=1)))

    def d_prime(self) -> Estimate:
        """Daugman's decidability index, which still moves when the TAR is saturated.

        A genuine comparison that failed is counted as if its distance were an impostor's.
        """
        impostors = self._far[:, :-1] / (self._far[:, -2:-1] + 1e-12)
        genuine = self._tar[:, :-1] + (1 - self._tar[:, -2:-1]) * impostors
        genuine_mean, genuine_variance = _moments(genuine, self._steps[:-1] / STEPS)
        impostor_mean, impostor_variance = _moments(impostors, self._steps[:-1] / STEPS)
        deviation = np.sqrt((genuine_variance + impostor_variance) / 2 + 1e-12)
        return Estimate((impostor_mean - genuine_mean) / deviation)

    def eer(self) -> Estimate:
        """The equal error rate, interpolated between the two thresholds around it."""
        tar, far = _from_zero(self._tar), _from_zero(self._far)
        excess = far - (1 - tar)
        draws, after = np.arange(len(far)), (excess >= 0).argmax(axis=1)
        share = excess[draws, after] / (excess[draws, after] - excess[draws, after - 1])
        return Estimate(far[draws, after] - share * (far[draws, after] - far[draws, after - 1]))


def threshold_at_far(impostors: NDArray[np.floating], far: float) -> float:
    """As `RocCurves.threshold`, from impostor distances alone. It never accepts a failure."""
    steps = np.rint(np.append(impostors, 1) * STEPS).astype(np.int16)
    allowed = int(far * len(impostors))
    return (int(np.partition(steps, allowed)[allowed]) - 1) / STEPS


def accepts(distances: NDArray[np.floating], threshold: float) -> NDArray[np.bool_]:
    """Rounds to the steps of `RocCurves`, so that a pair has the same outcome everywhere."""
    return np.asarray(np.rint(distances * STEPS) <= round(threshold * STEPS))


def can_bound_far(eyes: int, far: float) -> bool:
    """Whether this many eyes give enough distinct impostor pairs, by the rule of 3."""
    return comb(eyes, 2) >= round(3 / far)


def far_support(eyes: int, far: float, subjects: str = "eyes") -> str:
    """A sentence on whether there are enough eyes to measure this FAR (rules of 3 and 30)."""
    pairs = comb(eyes, 2)
    to_bound, to_estimate = round(3 / far), round(30 / far)
    start = f"The {eyes} {subjects} give {pairs:,} distinct impostor pair{'s' * (pairs != 1)}"
    if not can_bound_far(eyes, far):
        return f"{start}: too few to bound a FAR of {far}, which needs {to_bound:,}."
    if pairs < to_estimate:
        return (
            f"{start}: enough to bound a FAR of {far}, but not to estimate it, which needs "
            f"{to_estimate:,}."
        )
    return f"{start}: enough to estimate a FAR of {far}."


def _histogram(
    distances: NDArray[np.floating],
    trials: NDArray[np.bool_],
    probes: NDArray[np.int64],
    gallery: NDArray[np.int64],
    counts: Values,
) -> Values:
    """The number of `trials` at each distance, as (STEPS + 1, 1 + resamples).

    A trial counts as often as the resample holds its pair of people. The people are taken a few at
    a time, to bound memory. Single precision holds a batch's counts exactly, up to 16 million.
    """
    drawn = np.ascontiguousarray(counts.T, np.float32)
    size = len(drawn)
    batch_size = max(
        1, min(_MAX_BATCH_WEIGHTS // drawn.size, _MAX_BATCH_TRIALS * size // max(1, trials.size))
    )

    def count_batch(start: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        rows = np.flatnonzero((start <= probes) & (probes < start + batch_size))
        chosen = trials[rows]
        steps, step_index = _distinct(np.rint(distances[rows][chosen] * STEPS).astype(np.int64))
        pairs, pair_index = _distinct(((probes[rows, None] - start) * size + gallery)[chosen])
        probe_person, gallery_person = start + pairs // size, pairs % size
        weights = drawn[probe_person] * drawn[gallery_person]
        # A person drawn twice brings their own trials twice, and never meets their copy.
        same = probe_person == gallery_person
        weights[same] = drawn[probe_person[same]]
        ones = np.ones(len(step_index), np.float32)
        tally = coo_array((ones, (step_index, pair_index)), shape=(len(steps), len(pairs)))
        is_dense = len(ones) >= _MIN_DENSITY * len(steps) * len(pairs)
        return steps, (tally.toarray() if is_dense else tally.tocsc()) @ weights

    histogram = np.zeros((STEPS + 1, len(counts)))
    for steps, batch_counts in thread_map(count_batch, range(0, size, batch_size)):
        histogram[steps] += batch_counts
    return histogram


def _distinct(values: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """As `np.unique` with its inverse, for small whole numbers, which need no sorting."""
    present = np.bincount(values) > 0
    return np.flatnonzero(present), (present.cumsum() - 1)[values]


def _accepted(histograms: Values) -> Values:
    accepted = histograms.cumsum(axis=1)
    with np.errstate(invalid="ignore"):
        return np.asarray(accepted / accepted[:, -1:])


def _moments(curve: Values, distances: Values) -> tuple[Values, Values]:
    shares = np.diff(curve, prepend=0)
    mean, square = (shares @ distances**n for n in (1, 2))
    return mean, (square - mean**2).clip(min=0)


def _from_zero(curve: Values) -> Values:
    return np.pad(curve, ((0, 0), (1, 0)))
