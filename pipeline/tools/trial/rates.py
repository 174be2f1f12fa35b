"""False rejects and false accepts before and after restoring, and the verdict on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from pipeline.core.progress import count_of
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.verification import RocCurves, VerificationProtocol

Mask = NDArray[np.bool_]
BEFORE, AFTER, RETRY = "before", "after", "retry"
RESCUED, LOST, REJECTED, ACCEPTED = "rescued", "lost", "rejected", "accepted"
IMPOSTOR_ONLY = "impostor only"
_OUTCOMES = np.array([[REJECTED, RESCUED], [LOST, ACCEPTED]])  # By accepted before, then after.
_LAX_FAR = 0.01
_RESAMPLES = 1000


@dataclass(frozen=True)
class Rate:
    errors: int
    attempts: int
    estimate: Estimate

    @property
    def value(self) -> float:
        return self.errors / self.attempts

    @property
    def interval(self) -> tuple[float, float]:
        """The bootstrap's interval, but never narrower than the exact binomial one.

        The bootstrap alone gives no width to a rate of zero, or to one person's rate.
        """
        low, high = self.estimate.interval
        exact = binomtest(self.errors, self.attempts).proportion_ci()
        return min(low, float(exact.low)), max(high, float(exact.high))


@dataclass(frozen=True)
class ErrorRates:
    """Rates are by condition, and there are none without an attempt of their kind.

    A false reject is a probe, and a false accept is a comparison. `outcomes` is by probe.
    """

    outcomes: list[str]
    false_rejects: Mapping[str, Rate]
    false_accepts: Mapping[str, Rate]

    @classmethod
    def measure(cls, protocol: VerificationProtocol, before: Mask, after: Mask) -> Self:
        """`before` and `after` mark the comparisons that matched, as (probes, gallery)."""
        genuine, impostor = protocol.genuine, protocol.impostor
        enrolled = genuine.sum(axis=1) > 0
        first, second = protocol.recognised(before), protocol.recognised(after)
        outcomes = _OUTCOMES[first.astype(int), second.astype(int)]
        people = Bootstrap([r.person for r in (*protocol.probes, *protocol.gallery)], _RESAMPLES)
        owners = [row.person for row, known in zip(protocol.probes, enrolled, strict=True) if known]

        def false_rejects(accepted: Mask) -> Rate:
            rejected = (~accepted[enrolled]).tolist()
            return Rate(sum(rejected), len(rejected), people.mean(rejected, owners))

        def false_accepts(matched: Mask) -> Rate:
            _, far = RocCurves((~matched).astype(np.float32), protocol, people).at_threshold(0)
            return Rate(int((matched & impostor).sum()), int(impostor.sum()), far)

        # An impostor who is rejected gets the second try too.
        accepted = {BEFORE: first, AFTER: second, RETRY: first | second}
        matched = {BEFORE: before, AFTER: after, RETRY: before | after}
        return cls(
            np.where(enrolled, outcomes, IMPOSTOR_ONLY).tolist(),
            {name: false_rejects(mask) for name, mask in accepted.items() if enrolled.any()},
            {name: false_accepts(mask) for name, mask in matched.items() if impostor.any()},
        )

    @property
    def rescued(self) -> int:
        return self.outcomes.count(RESCUED)

    @property
    def lost(self) -> int:
        return self.outcomes.count(LOST)

    @property
    def added_false_accepts(self) -> int:
        """How many false accepts a second try adds."""
        rates = self.false_accepts
        return rates[RETRY].errors - rates[BEFORE].errors if rates else 0

    @property
    def verdict(self) -> str:
        if not self.false_rejects:
            return (
                "No probe has a genuine comparison in the gallery, so this trial can't say "
                "whether restoring helps: check that both folders use the same names."
            )
        rejected = self.false_rejects[BEFORE].errors
        effect = (
            f"it rescues {self.rescued} of {count_of(rejected, 'rejected probe')} and loses "
            f"{self.lost}"
            if rejected
            else f"no probe was rejected before, and it loses {self.lost}"
        )
        rejects, accepts = _clear_change(self.false_rejects), _clear_change(self.false_accepts)
        if rejects < 0:
            start = "Restoring helps at a cost" if accepts > 0 else "Restoring helps"
        elif rejects > 0 or accepts > 0:
            start = "Restoring does harm"
        else:
            start = "Restoring makes no clear difference"
        if not self.false_accepts:
            return f"{start}: {effect}, but with no impostor, false accepts can't be measured."
        before, after = (f"{self.false_accepts[name].value:.3%}" for name in (BEFORE, AFTER))
        change = "with no clear change in false accepts"
        if accepts:
            verb = "rise" if accepts > 0 else "fall"
            change = f"and false accepts {verb} from {before} to {after}"
        is_lax = self.false_accepts[AFTER].interval[0] > _LAX_FAR
        warning = f" The threshold is too lax: it accepts {after} of impostors." if is_lax else ""
        return f"{start}: {effect}, {change}.{warning}"


def _clear_change(rates: Mapping[str, Rate]) -> int:
    """1 if restoring clearly adds errors, -1 if it clearly removes some, and otherwise 0.

    The paired interval must exclude zero. With few people it does so too easily, so McNemar's exact
    test on the attempts that changed must agree.
    """
    if not rates:
        return 0
    before, after, retry = rates[BEFORE], rates[AFTER], rates[RETRY]
    # A retry has the errors that both conditions make, or that either makes.
    changed = abs(2 * retry.errors - before.errors - after.errors)
    if not changed or binomtest(abs(retry.errors - before.errors), changed).pvalue > 0.05:
        return 0
    low, high = (after.estimate - before.estimate).interval
    return (low > 0) - (high < 0)
