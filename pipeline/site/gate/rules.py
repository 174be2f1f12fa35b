"""The gate's rules, which decide whether a challenger replaces the champion.

A rule is a function that takes a `Challenge`, and yields a reason if it refuses the challenger.
To add one, write it beside the others and list it in `RULES`, below them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.stats import permutation_test

from pipeline.iris.evaluation.audit import audit_failures
from pipeline.iris.evaluation.matchers import MATCHER_TITLES
from pipeline.site.gate.scores import (
    CHALLENGER,
    CHAMPION,
    NO_RESTORATION,
    SITE,
    Evidence,
    Mask,
    MatcherScores,
)
from pipeline.workspace.params_file import RetrainParams

_FLIPS, _FLIPS_AT_ONCE = 100_000, 10_000


@dataclass(frozen=True)
class Decision:
    promote: bool
    reason: str
    figures: dict[str, float]


@dataclass(frozen=True)
class Challenge:
    """What the rules judge. `must_gain` is false if the champion trained on a forgotten person."""

    evidence: Evidence
    params: RetrainParams
    must_gain: bool

    @property
    def incumbent(self) -> str:
        return CHAMPION if CHAMPION in self.evidence.matchers[0].models else NO_RESTORATION

    @cached_property
    def gains(self) -> NDArray[np.floating]:
        """Each person's gain in margin. The base data's people count if the site has too few."""
        scores = self.evidence.matchers[0]
        by_probe = scores.models[CHALLENGER].margin - scores.models[self.incumbent].margin
        gains = scores.mean_by_person(by_probe, scores.groups[SITE])
        if len(gains) < self.params.min_people:
            return scores.mean_by_person(by_probe, scores.all_probes)
        return gains

    @property
    def mean_gain(self) -> float:
        return float(self.gains.mean())

    @cached_property
    def p_value(self) -> float:
        return sign_flip_p_value(self.gains)

    def summary(self) -> str:
        return (
            f"a gain in margin of {self.mean_gain:+.4f} over {_title(self.incumbent)} "
            f"on {len(self.gains)} people, p = {self.p_value:.2g}"
        )

    def figures(self) -> dict[str, float]:
        figures = self.evidence.figures() | {"people": len(self.gains)}
        if len(self.gains) >= self.params.min_people:
            figures |= {"gain": self.mean_gain, "p_value": self.p_value}
        return figures


def enough_people(challenge: Challenge) -> Iterator[str]:
    if (people := len(challenge.gains)) < (needed := challenge.params.min_people):
        yield f"too little evidence: it takes {needed} validation people, and has {people}"


def large_enough_gain(challenge: Challenge) -> Iterator[str]:
    if challenge.must_gain and challenge.mean_gain < (needed := challenge.params.min_gain):
        yield f"too small a gain: it takes {needed}, and has {challenge.summary()}"


def significant_gain(challenge: Challenge) -> Iterator[str]:
    if challenge.must_gain and challenge.p_value > 1 / challenge.params.lucky_one_in:
        yield f"too little evidence: {challenge.summary()}"


def no_harm_by_any_matcher(challenge: Challenge) -> Iterator[str]:
    for scores in challenge.evidence.matchers:
        for harm in _harms(scores, challenge.incumbent, challenge.params):
            yield f"{harm}, by {MATCHER_TITLES[scores.matcher]}"


def passes_audit(challenge: Challenge) -> Iterator[str]:
    if failures := audit_failures(challenge.evidence.audit):
        yield f"it fails the audit, with {failures}"


# They are tried in this order, and the first refusal is the one that is reported.
RULES: tuple[Callable[[Challenge], Iterator[str]], ...] = (
    enough_people,
    large_enough_gain,
    significant_gain,
    no_harm_by_any_matcher,
    passes_audit,
)


def decide(evidence: Evidence, params: RetrainParams, must_gain: bool = True) -> Decision:
    """Promotes the challenger unless one of the `RULES` refuses it."""
    challenge = Challenge(evidence, params, must_gain)
    for rule in RULES:
        if refusal := next(rule(challenge), ""):
            return Decision(False, refusal, challenge.figures())
    waiver = "" if must_gain else "the champion trained on a forgotten person; "
    return Decision(True, waiver + challenge.summary(), challenge.figures())


def sign_flip_p_value(gains: NDArray[np.floating]) -> float:
    """Returns the chance of so large a gain, if each person were as likely to lose as to gain.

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


def _harms(scores: MatcherScores, incumbent: str, params: RetrainParams) -> Iterator[str]:
    """Yields each way in which the challenger is worse than the incumbent or than no restoration.

    Both count, because the champion may have become worse than no restoration on newer captures.
    """

    def change(score: str, baseline: str, probes: Mask) -> float:
        return scores.mean(CHALLENGER, score, probes) - scores.mean(baseline, score, probes)

    if change("training_matches", NO_RESTORATION, scores.all_probes) > params.max_training_rise:
        yield "more unseen subjects match its training people than with no restoration"
    # Sharpening removes so many chance matches that their count would hide a few real ones.
    if change("identity_leakage", NO_RESTORATION, scores.all_probes) > 0:
        yield "it gives an unseen subject the iris of one of its training people"
    baselines = dict.fromkeys((incumbent, NO_RESTORATION))
    for (group, probes), baseline in product(scores.groups.items(), baselines):
        if not probes.any():
            continue
        comparison = f"than {_title(baseline)} on the {group} data"
        if change("false_accepts", baseline, probes) > params.max_far_rise:
            yield f"more false accepts {comparison}"
        if change("true_accepts", baseline, probes) < -params.max_tar_loss:
            yield f"fewer true accepts {comparison}"
        if change("margin", baseline, probes) < -params.min_gain:
            yield f"a smaller margin {comparison}"


def _title(model: str) -> str:
    return "no restoration" if model == NO_RESTORATION else f"the {model}"
