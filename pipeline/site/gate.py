"""Whether a challenger takes over: the rules alone, on scores that `trials` measures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pipeline.iris.audit import Check, failures
from pipeline.iris.panel import TITLES
from pipeline.site.params import Retrain

NONE, CHAMPION, CHALLENGER = "no_restoration", "champion", "challenger"
SITE, BASE = "site", "base"
_FLIPS, _FLIPS_AT_ONCE = 100_000, 10_000
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Scores:
    """One arm, a value a probe.

    A probe's `lead` is how much nearer it lies to its own eye than to the nearest other, and 0 if
    it doesn't, or was refused. Unlike a rate of accepts it still moves when nearly all match, and
    a restorer that makes all irises alike gains nothing by it.
    """

    lead: NDArray[np.floating]
    true_accepts: NDArray[np.floating]  # Shares of the probe's trials.
    false_accepts: NDArray[np.floating]
    training_matches: NDArray[np.floating]  # 1 if it is taken for someone that the model knows.
    stolen: NDArray[np.floating]  # And 1 if that is beyond doubt.


@dataclass(frozen=True)
class MatcherScores:
    """By arm. `groups` marks the site's probes, and the base data's if that is real."""

    matcher: str
    threshold: float
    people: Sequence[str]
    groups: Mapping[str, Mask]
    arms: Mapping[str, Scores]

    @property
    def everyone(self) -> Mask:
        return self.groups[SITE] | self.groups[BASE]

    def figures(self) -> dict[str, float]:
        return {"threshold": self.threshold} | {
            f"{group}/{arm}/{name}": self.mean(arm, name, probes)
            for group, probes in self.groups.items()
            if probes.any()
            for arm, scores in self.arms.items()
            for name in vars(scores)
        }

    def mean(self, arm: str, name: str, probes: Mask) -> float:
        return float(self.by_person(getattr(self.arms[arm], name), probes).mean())

    def by_person(self, values: NDArray[np.floating], probes: Mask) -> NDArray[np.floating]:
        _, person = np.unique(np.array(self.people)[probes], return_inverse=True)
        return np.asarray(np.bincount(person, values[probes]) / np.bincount(person))


@dataclass(frozen=True)
class Evidence:
    """The first of the `matchers` judges the gain. The `audit` is of the challenger."""

    matchers: Sequence[MatcherScores]
    audit: Sequence[Check]

    def figures(self) -> dict[str, float]:
        figures = self.matchers[0].figures()
        for other in self.matchers[1:]:
            figures |= {f"{other.matcher}/{name}": x for name, x in other.figures().items()}
        return figures | {
            f"audit/{check.matcher}/{check.name}/{arm}": rate.value
            for check in self.audit
            for arm, rate in check.rates.items()
        }


@dataclass(frozen=True)
class Decision:
    promote: bool
    reason: str
    figures: dict[str, float]

    def refusing(self, reason: str) -> Self:
        return type(self)(False, reason, self.figures)


def decide(evidence: Evidence, params: Retrain, must_gain: bool = True) -> Decision:
    """Any of the matchers can veto, and so can the audit."""
    first, figures = evidence.matchers[0], evidence.figures()
    needed = (params.lucky_one_in - 1).bit_length()  # Fewer can't reach the level, if all gain.
    judges = first.groups[SITE]
    if len(first.by_person(first.arms[NONE].lead, judges)) < needed:
        judges = first.everyone

    rival = CHAMPION if CHAMPION in first.arms else NONE
    gains = first.by_person(first.arms[CHALLENGER].lead - first.arms[rival].lead, judges)
    figures["people"] = len(gains)
    if len(gains) < needed:
        reason = f"too little evidence: it takes {needed} validation people, and has {len(gains)}"
        return Decision(False, reason, figures)
    gain, luck = figures["gain"], figures["p_value"] = float(gains.mean()), chance_of(gains)
    summary = f"a lead {gain:+.4f} over {_words(rival)} on {len(gains)} people, p = {luck:.2g}"
    waived = "" if must_gain else "the champion trained on a forgotten person; "
    decision = Decision(True, waived + summary, figures)
    if must_gain and gain < params.min_gain:
        return decision.refusing(f"no gain of {params.min_gain}: {summary}")
    if must_gain and luck > 1 / params.lucky_one_in:
        return decision.refusing(f"too little evidence: {summary}")
    for one in evidence.matchers:
        if objection := next(_objections(one, rival, params), ""):
            return decision.refusing(f"{objection}, by {TITLES[one.matcher]}")
    if failed := failures(evidence.audit):
        return decision.refusing(f"it fails the audit, with {failed}")
    return decision


def _objections(evidence: MatcherScores, rival: str, params: Retrain) -> Iterator[str]:
    """Against the rival and against no restoration, so that a lapsed champion is no licence."""

    def change(name: str, other: str, probes: Mask) -> float:
        return evidence.mean(CHALLENGER, name, probes) - evidence.mean(other, name, probes)

    if change("training_matches", NONE, evidence.everyone) > params.max_training_rise:
        yield "more strangers match its training people than with no restoration"
    # Sharpening removes so many chance matches that their count would hide a few real ones.
    if change("stolen", NONE, evidence.everyone) > 0:
        yield "it gives a stranger the iris of one of its training people"
    for (group, probes), other in product(evidence.groups.items(), dict.fromkeys((rival, NONE))):
        if not probes.any():
            continue
        where = f"than {_words(other)} on the {group} data"
        if change("false_accepts", other, probes) > params.max_far_rise:
            yield f"more false accepts {where}"
        if change("true_accepts", other, probes) < -params.max_tar_loss:
            yield f"fewer true accepts {where}"
        if change("lead", other, probes) < -params.min_gain:
            yield f"a smaller lead {where}"


def chance_of(gains: NDArray[np.floating]) -> float:
    """That people who were as likely to lose as to gain would gain this much: a sign-flip test."""
    random, as_large = np.random.default_rng(0), 0
    for _ in range(_FLIPS // _FLIPS_AT_ONCE):
        signs = random.choice((-1.0, 1.0), (_FLIPS_AT_ONCE, len(gains)))
        as_large += int((signs @ gains >= gains.sum() - 1e-12).sum())
    return (as_large + 1) / (_FLIPS + 1)


def _words(arm: str) -> str:
    return "no restoration" if arm == NONE else f"the {arm}"
