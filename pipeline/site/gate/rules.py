"""Whether a challenger takes over: the rules alone, on scores that `trials` measures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import permutation_test

from pipeline.iris.evaluation.audit import AuditCheck, audit_failures
from pipeline.iris.evaluation.matchers import MATCHER_TITLES
from pipeline.workspace.params_file import RetrainParams

NO_RESTORATION, CHAMPION, CHALLENGER = "no_restoration", "champion", "challenger"
SITE, BASE = "site", "base"
_STORED_NAMES = {"margin": "lead", "identity_leakage": "stolen"}  # In the tag `gate.figures`.
_FLIPS, _FLIPS_AT_ONCE = 100_000, 10_000
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class ProbeScores:
    """One arm, a value a probe.

    A probe's `margin` is how much nearer it lies to its own eye than to the nearest other, and 0 if
    it doesn't, or was refused. Unlike a rate of accepts it still moves when nearly all match, and
    a restorer that makes all irises alike gains nothing by it.
    """

    margin: NDArray[np.floating]
    true_accepts: NDArray[np.floating]  # Shares of the probe's trials.
    false_accepts: NDArray[np.floating]
    training_matches: NDArray[np.floating]  # 1 if it is taken for someone that the model knows.
    identity_leakage: NDArray[np.floating]  # And 1 if that is beyond doubt.


@dataclass(frozen=True)
class MatcherScores:
    """By arm. `groups` marks the site's probes, and the base data's if that is real."""

    matcher: str
    threshold: float
    people: Sequence[str]
    groups: Mapping[str, Mask]
    arms: Mapping[str, ProbeScores]

    @property
    def everyone(self) -> Mask:
        return self.groups[SITE] | self.groups[BASE]

    def figures(self) -> dict[str, float]:
        return {"threshold": self.threshold} | {
            f"{group}/{arm}/{_STORED_NAMES.get(name, name)}": self.mean(arm, name, probes)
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
    audit: Sequence[AuditCheck]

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


def decide(evidence: Evidence, params: RetrainParams, must_gain: bool = True) -> Decision:
    """Any of the matchers can veto, and so can the audit."""
    first, figures = evidence.matchers[0], evidence.figures()
    needed = (params.lucky_one_in - 1).bit_length()  # Fewer can't reach the level, if all gain.
    judges = first.groups[SITE]
    if len(first.by_person(first.arms[NO_RESTORATION].margin, judges)) < needed:
        judges = first.everyone

    rival = CHAMPION if CHAMPION in first.arms else NO_RESTORATION
    gains = first.by_person(first.arms[CHALLENGER].margin - first.arms[rival].margin, judges)
    figures["people"] = len(gains)
    if len(gains) < needed:
        reason = f"too little evidence: it takes {needed} validation people, and has {len(gains)}"
        return Decision(False, reason, figures)
    gain, luck = figures["gain"], figures["p_value"] = float(gains.mean()), sign_flip_p_value(gains)
    summary = f"a margin {gain:+.4f} over {_words(rival)} on {len(gains)} people, p = {luck:.2g}"
    waived = "" if must_gain else "the champion trained on a forgotten person; "
    decision = Decision(True, waived + summary, figures)
    if must_gain and gain < params.min_gain:
        return decision.refusing(f"no gain of {params.min_gain}: {summary}")
    if must_gain and luck > 1 / params.lucky_one_in:
        return decision.refusing(f"too little evidence: {summary}")
    for one in evidence.matchers:
        if objection := next(_vetoes(one, rival, params), ""):
            return decision.refusing(f"{objection}, by {MATCHER_TITLES[one.matcher]}")
    if failed := audit_failures(evidence.audit):
        return decision.refusing(f"it fails the audit, with {failed}")
    return decision


def _vetoes(evidence: MatcherScores, rival: str, params: RetrainParams) -> Iterator[str]:
    """Against the rival and against no restoration, so that a lapsed champion is no licence."""

    def change(name: str, other: str, probes: Mask) -> float:
        return evidence.mean(CHALLENGER, name, probes) - evidence.mean(other, name, probes)

    if change("training_matches", NO_RESTORATION, evidence.everyone) > params.max_training_rise:
        yield "more strangers match its training people than with no restoration"
    # Sharpening removes so many chance matches that their count would hide a few real ones.
    if change("identity_leakage", NO_RESTORATION, evidence.everyone) > 0:
        yield "it gives a stranger the iris of one of its training people"
    for (group, probes), other in product(
        evidence.groups.items(), dict.fromkeys((rival, NO_RESTORATION))
    ):
        if not probes.any():
            continue
        where = f"than {_words(other)} on the {group} data"
        if change("false_accepts", other, probes) > params.max_far_rise:
            yield f"more false accepts {where}"
        if change("true_accepts", other, probes) < -params.max_tar_loss:
            yield f"fewer true accepts {where}"
        if change("margin", other, probes) < -params.min_gain:
            yield f"a smaller margin {where}"


def sign_flip_p_value(gains: NDArray[np.floating]) -> float:
    """The chance of so large a gain, if each person were as likely to lose as to gain.

    It is exact for up to 16 people.
    """
    test = permutation_test(
        (np.pad(gains, (0, max(0, 2 - len(gains)))),),  # SciPy needs two, and a 0 changes nothing.
        np.sum,
        permutation_type="samples",
        alternative="greater",
        n_resamples=_FLIPS,
        batch=_FLIPS_AT_ONCE,
        random_state=np.random.default_rng(0),
    )
    return float(test.pvalue)


def _words(arm: str) -> str:
    return "no restoration" if arm == NO_RESTORATION else f"the {arm}"
