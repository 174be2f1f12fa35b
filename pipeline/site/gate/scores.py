"""The scores that `evidence` measures and `rules` judges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.iris.evaluation.audit import AuditCheck

# The models that are compared, and the groups of probes that they are compared on.
NO_RESTORATION, CHAMPION, CHALLENGER = "no_restoration", "champion", "challenger"
SITE, BASE = "site", "base"
_STORED_NAMES = {"margin": "lead", "identity_leakage": "stolen"}  # In the tag `gate.figures`.
Mask = NDArray[np.bool_]


def figure_name(group: str, model: str, score: str) -> str:
    return f"{group}/{model}/{_STORED_NAMES.get(score, score)}"


@dataclass(frozen=True)
class ProbeScores:
    """One model's scores under one matcher. Each array has a value for each probe.

    A probe's `margin` is its nearest impostor distance less its mean genuine distance. It is 0 if
    that is negative, or if the probe was refused. Unlike a true accept rate, it still moves when
    nearly all probes match, and a restorer that makes all irises alike gains nothing by it.
    """

    margin: NDArray[np.floating]
    true_accepts: NDArray[np.floating]  # The accepted share of its genuine comparisons.
    false_accepts: NDArray[np.floating]  # The accepted share of its impostor comparisons.
    training_matches: NDArray[np.floating]  # 1 if it matches a training person.
    identity_leakage: NDArray[np.floating]  # 1 if that match is too close to be chance.


@dataclass(frozen=True)
class MatcherScores:
    """Every model's scores under one matcher.

    `people` has each probe's person. `groups` marks the site's probes, and those of the base data
    unless that is synthetic.
    """

    matcher: str
    threshold: float
    people: Sequence[str]
    groups: Mapping[str, Mask]
    models: Mapping[str, ProbeScores]

    @property
    def all_probes(self) -> Mask:
        return self.groups[SITE] | self.groups[BASE]

    def figures(self) -> dict[str, float]:
        return {"threshold": self.threshold} | {
            figure_name(group, model, score): self.mean(model, score, probes)
            for group, probes in self.groups.items()
            if probes.any()
            for model, scores in self.models.items()
            for score in vars(scores)
        }

    def mean(self, model: str, score: str, probes: Mask) -> float:
        """Averages a field of `ProbeScores` over the probes, with equal weight for each person."""
        return float(self.mean_by_person(getattr(self.models[model], score), probes).mean())

    def mean_by_person(self, values: NDArray[np.floating], probes: Mask) -> NDArray[np.floating]:
        _, person = np.unique(np.array(self.people)[probes], return_inverse=True)
        return np.asarray(np.bincount(person, values[probes]) / np.bincount(person))


@dataclass(frozen=True)
class Evidence:
    """Each matcher's scores, and the challenger's audit. The first matcher judges the gain."""

    matchers: Sequence[MatcherScores]
    audit: Sequence[AuditCheck]

    def figures(self) -> dict[str, float]:
        figures = self.matchers[0].figures()
        for scores in self.matchers[1:]:
            figures |= {f"{scores.matcher}/{name}": x for name, x in scores.figures().items()}
        return figures | {
            f"audit/{check.matcher}/{check.name}/{condition}": rate.value
            for check in self.audit
            for condition, rate in check.rates.items()
        }
