"""An external iris matcher, with its scores mapped onto the iris code's scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import norm

from biorestore.iris.geometry import Floats
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from pipeline.iris.params import ExternalMatcherParams
from pipeline.metrics.matcher_command import Files, MatcherCommand, Scores
from pipeline.metrics.verification import VerificationProtocol

_IMPOSTORS = norm(0.45, 0.02)  # The iris code's distances between different eyes, roughly.


@dataclass(frozen=True)
class _RankScale:
    """Maps scores to the iris code's distances by rank, so that their own scale doesn't matter."""

    direction: float
    scores: Scores
    distances: Scores

    @classmethod
    def fit(cls, direction: int, impostor: Scores, genuine: Scores) -> Self:
        impostor, genuine = direction * impostor, direction * genuine
        impostor_scores, impostor_ranks = _ranked(impostor)
        genuine_scores, genuine_ranks = _ranked(genuine[genuine < impostor_scores[0]])
        distances = _IMPOSTORS.ppf(impostor_ranks)
        return cls(
            direction,
            np.r_[genuine_scores, impostor_scores],
            np.r_[distances[0] * genuine_ranks, distances],
        )

    def __call__(self, scores: Scores) -> Floats:
        distances = np.interp(self.direction * scores, self.scores, self.distances)
        return np.where(np.isnan(scores), FAILURE_DISTANCE, distances).astype(np.float32)


def _ranked(scores: Scores) -> tuple[Scores, Scores]:
    """Returns the distinct scores in order, and the mid-rank of each as a share of all scores."""
    values, counts = np.unique(scores, return_counts=True)
    return values, (counts.cumsum() - counts / 2) / max(1, len(scores))


class ExternalMatcher:
    def __init__(self, params: ExternalMatcherParams) -> None:
        remedy = "fix it, or clear own_matcher.command in params.yaml"
        self._command = MatcherCommand(params.command, remedy, params.minutes)
        self._scale: _RankScale | None = None

    def calibrate(self, clean: Files, protocol: VerificationProtocol) -> Floats:
        """Learns the scores' scale and direction from clean images, and returns their distances."""
        scores = self._command.scores(clean, clean)
        impostor, genuine = (
            scores[trials & ~np.isnan(scores)] for trials in (protocol.impostor, protocol.genuine)
        )
        direction = self._command.sign_of(scores, protocol.genuine, protocol.impostor)
        self._scale = _RankScale.fit(direction, impostor, genuine)
        return self._scale(scores)

    def distances(self, probes: Files, gallery: Files) -> Floats:
        assert self._scale, "calibrate it first"
        return self._scale(self._command.scores(probes, gallery))
