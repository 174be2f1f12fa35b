"""An external matcher: a command that reads pairs of files and prints a score for each pair."""

import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm

from biorestore.iris.geometry import Floats
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from pipeline.core.errors import UserError
from pipeline.iris.params import ExternalMatcherParams
from pipeline.metrics.verification import VerificationProtocol

_IMPOSTORS = norm(0.45, 0.02)  # The iris code's distances between different eyes, roughly.
Files = Sequence[Path | None]
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class _RankScale:
    """Maps scores to the iris code's distances by rank, so that their own scale doesn't matter."""

    direction: float
    scores: Scores
    distances: Scores

    @classmethod
    def fit(cls, impostor: Scores, genuine: Scores) -> Self:
        direction = np.sign(np.median(impostor) - np.median(genuine))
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


@dataclass(frozen=True)
class MatcherCommand:
    """Runs the command, and returns its own scores. `remedy` ends each error's message."""

    command: str
    remedy: str
    minutes: float | None = None

    def scores(self, probes: Files, gallery: Files) -> Scores:
        """Returns (probes, gallery), with NaN where a file is missing or a comparison failed."""
        rows, columns = ([i for i, file in enumerate(side) if file] for side in (probes, gallery))
        table, count = np.full((len(probes), len(gallery)), np.nan), len(rows) * len(columns)
        if not count:
            return table
        names = [[str(file) for file in side if file] for side in (probes, gallery)]
        folder = Path(names[0][0]).parent  # Millions of pairs would fill a small /tmp.
        with TemporaryFile("w+", dir=folder) as pairs, TemporaryFile("w+", dir=folder) as output:
            pairs.writelines(f"{probe}\t{enrolled}\n" for probe, enrolled in product(*names))
            pairs.seek(0)
            try:
                subprocess.run(
                    shlex.split(self.command),
                    stdin=pairs,
                    stdout=output,
                    timeout=60 * self.minutes if self.minutes else None,
                    check=True,
                )
                output.seek(0)
                scores = np.fromiter(map(float, filter(str.strip, output)), np.float64)
            except OSError as error:
                raise self.error(f"can't be started ({error.strerror})") from None
            except subprocess.TimeoutExpired:
                raise self.error("took longer than own_matcher.minutes") from None
            except subprocess.CalledProcessError as error:
                raise self.error(f"ended with status {error.returncode}") from None
            except ValueError as error:
                problem = f"printed a line that is neither a number nor nan ({str(error)[:100]})"
                raise self.error(problem) from None
        if len(scores) != count:
            raise self.error(
                f"must print one score per pair, but printed {len(scores):,} for {count:,}"
            )
        scores[np.isinf(scores)] = np.nan
        table[np.ix_(rows, columns)] = scores.reshape(len(rows), len(columns))
        return table

    def error(self, problem: str) -> UserError:
        return UserError(f"The matcher `{self.command}` {problem}: {self.remedy}.")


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
        if not (len(impostor) and len(genuine)) or np.median(impostor) == np.median(genuine):
            raise self._command.error("doesn't tell genuine from impostor pairs of clean images")
        self._scale = _RankScale.fit(impostor, genuine)
        return self._scale(scores)

    def distances(self, probes: Files, gallery: Files) -> Floats:
        assert self._scale, "calibrate it first"
        return self._scale(self._command.scores(probes, gallery))
