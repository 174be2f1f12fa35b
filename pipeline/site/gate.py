"""Whether a challenger takes over: the rules alone, on scores that `trials` measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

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


@dataclass(frozen=True)
class Evidence:
    """`groups` marks the probes of the site, and those of the base data if that is real."""

    people: Sequence[str]
    groups: Mapping[str, Mask]
    arms: Mapping[str, Scores]

    def by_person(self, values: NDArray[np.floating], probes: Mask) -> NDArray[np.floating]:
        _, person = np.unique(np.array(self.people)[probes], return_inverse=True)
        return np.asarray(np.bincount(person, values[probes]) / np.bincount(person))


@dataclass(frozen=True)
class Decision:
    promote: bool
    reason: str
    figures: dict[str, float]

    def refusing(self, reason: str) -> Self:
        return type(self)(False, reason, self.figures)


def decide(evidence: Evidence, params: Retrain) -> Decision:
    """Against the champion and then against no restoration, so that a lapsed one is no licence."""
    arms, groups = evidence.arms, {k: mask for k, mask in evidence.groups.items() if mask.any()}
    figures = {
        f"{group}/{arm}/{name}": float(evidence.by_person(values, probes).mean())
        for group, probes in groups.items()
        for arm, scores in arms.items()
        for name, values in vars(scores).items()
    }
    needed = (params.lucky_one_in - 1).bit_length()  # Fewer can't reach the level, if all gain.
    everyone: Mask = np.logical_or.reduce([np.zeros(len(evidence.people), bool), *groups.values()])
    judges = groups.get(SITE, everyone)
    if len(evidence.by_person(arms[NONE].lead, judges)) < needed:
        judges = everyone

    rival = CHAMPION if CHAMPION in arms else NONE
    gains = evidence.by_person(arms[CHALLENGER].lead - arms[rival].lead, judges)
    figures["people"] = len(gains)
    if len(gains) < needed:
        reason = f"too little evidence: {len(gains)} validation people, and it takes {needed}"
        return Decision(False, reason, figures)
    gain, luck = figures["gain"], figures["p_value"] = float(gains.mean()), chance_of(gains)
    summary = f"a lead {gain:+.4f} over {_words(rival)} on {len(gains)} people, p = {luck:.2g}"
    decision = Decision(True, summary, figures)
    if gain < params.min_gain:
        return decision.refusing(f"no gain of {params.min_gain}: {summary}")
    if luck > 1 / params.lucky_one_in:
        return decision.refusing(f"too little evidence: {summary}")

    for group in groups:
        for other in dict.fromkeys((rival, NONE)):
            change = {
                name: figures[f"{group}/{CHALLENGER}/{name}"] - figures[f"{group}/{other}/{name}"]
                for name in vars(arms[other])
            }
            where = f"than {_words(other)} on the {group} data"
            if change["false_accepts"] > params.max_far_rise:
                return decision.refusing(f"more false accepts {where}")
            if change["true_accepts"] < -params.max_tar_loss:
                return decision.refusing(f"fewer true accepts {where}")
            if change["lead"] < -params.min_gain:
                return decision.refusing(f"a smaller lead {where}")
    return decision


def chance_of(gains: NDArray[np.floating]) -> float:
    """That people who were as likely to lose as to gain would gain this much: a sign-flip test."""
    random, as_large = np.random.default_rng(0), 0
    for _ in range(_FLIPS // _FLIPS_AT_ONCE):
        signs = random.choice((-1.0, 1.0), (_FLIPS_AT_ONCE, len(gains)))
        as_large += int((signs @ gains >= gains.sum() - 1e-12).sum())
    return (as_large + 1) / (_FLIPS + 1)


def _words(arm: str) -> str:
    return "no restoration" if arm == NONE else f"the {arm}"
