"""Verification error rates, from the distances between probes and a gallery."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from pipeline.data.manifest import ManifestRow
from pipeline.metrics.bootstrap import Bootstrap, Estimate, Values

# Distances, from 0 to 1, are counted in steps this fine, so that a resample needs no sorting.
STEPS = 10_000
FAR_TARGETS = {"tar_at_far_0_001": 0.001, "tar_at_far_0_01": 0.01, "tar_at_far_0_1": 0.1}
_MAX_BATCH_WEIGHTS = 2**22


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
    """`tar` and `far` are (1 + resamples, STEPS + 1): the shares accepted at each threshold.

    A comparison that failed has the distance 1, which only the last threshold accepts.
    """

    def __init__(
        self, distances: NDArray[np.floating], protocol: VerificationProtocol, people: Bootstrap
    ) -> None:
        probes, gallery = (
            people.indices([row.person for row in rows])
            for rows in (protocol.probes, protocol.gallery)
        )
        self.tar, self.far = (
            _acceptance_curve(distances, trials, probes, gallery, people.counts)
            for trials in (protocol.genuine, protocol.impostor)
        )

    def metrics(self) -> dict[str, Estimate]:
        tars = {name: self.tar_at(far) for name, far in FAR_TARGETS.items()}
        return {"eer": self.eer(), "auc": self.auc(), **tars, "d_prime": self.d_prime()}

    def threshold(self, far: float) -> float:
        """The largest distance that accepts no more than this share of the impostors."""
        return (int((self.far[0] <= far).sum()) - 1) / STEPS

    def at_threshold(self, threshold: float) -> tuple[Estimate, Estimate]:
        """Returns the TAR and the FAR."""
        step = max(0, round(threshold * STEPS))
        return Estimate(self.tar[:, step].copy()), Estimate(self.far[:, step].copy())

    def tar_at(self, far: float) -> Estimate:
        return Estimate((self.tar * (self.far <= far)).max(axis=1))

    def auc(self) -> Estimate:
        tar, far = _from_zero(self.tar), _from_zero(self.far)
        return Estimate(np.asarray(np.trapezoid(tar, far, axis=1)))

    def d_prime(self) -> Estimate:
        """Daugman's decidability index, which still moves when the TAR is saturated.

        A genuine comparison that failed is counted as if its distance were an impostor's.
        """
        impostors = self.far[:, :-1] / (self.far[:, -2:-1] + 1e-12)
        genuine = self.tar[:, :-1] + (1 - self.tar[:, -2:-1]) * impostors
        genuine_mean, genuine_variance = _moments(genuine)
        impostor_mean, impostor_variance = _moments(impostors)
        deviation = np.sqrt((genuine_variance + impostor_variance) / 2 + 1e-12)
        return Estimate((impostor_mean - genuine_mean) / deviation)

    def eer(self) -> Estimate:
        """The equal error rate, interpolated between the two thresholds around it."""
        tar, far = _from_zero(self.tar), _from_zero(self.far)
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


def _acceptance_curve(
    distances: NDArray[np.floating],
    trials: NDArray[np.bool_],
    probes: NDArray[np.int64],
    gallery: NDArray[np.int64],
    counts: Values,
) -> Values:
    """The share of `trials` that each threshold accepts, in each resample.

    A trial counts as often as the resample holds its pair of people. The people are taken a few at
    a time, to bound memory.
    """
    drawn = np.ascontiguousarray(counts.T)
    size, histogram = len(drawn), np.zeros((STEPS + 1, len(counts)))
    batch_size = max(1, min(_MAX_BATCH_WEIGHTS // drawn.size, size // 16))
    for start in range(0, size, batch_size):
        batch = np.arange(start, min(start + batch_size, size))
        rows = np.flatnonzero(np.isin(probes, batch))
        row, column = np.nonzero(trials[rows])
        steps = np.rint(distances[rows[row], column] * STEPS).astype(np.int16)
        pairs = (probes[rows[row]] - start) * size + gallery[column]
        seen_steps, step_index = np.unique(steps, return_inverse=True)
        seen_pairs, pair_index = np.unique(pairs, return_inverse=True)
        probe_person, gallery_person = start + seen_pairs // size, seen_pairs % size
        weights = drawn[probe_person] * drawn[gallery_person]
        # A person drawn twice brings their own trials twice, and never meets their copy.
        same = probe_person == gallery_person
        weights[same] = drawn[probe_person[same]]
        shape = len(seen_steps), len(seen_pairs)
        tally = csc_array((np.ones(len(steps)), (step_index, pair_index)), shape=shape)
        histogram[seen_steps] += tally @ weights
    accepted = histogram.T.cumsum(axis=1)
    with np.errstate(invalid="ignore"):
        return np.asarray(accepted / accepted[:, -1:])


def _moments(curve: Values) -> tuple[Values, Values]:
    shares, distances = np.diff(curve, prepend=0), np.arange(STEPS) / STEPS
    mean, square = (shares @ distances**n for n in (1, 2))
    return mean, (square - mean**2).clip(min=0)


def _from_zero(curve: Values) -> Values:
    return np.pad(curve, ((0, 0), (1, 0)))
