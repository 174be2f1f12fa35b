"""The user's own matcher: a command that reads pairs of files, and prints a score for each."""

import shlex
import subprocess
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import UserError
from pipeline.evaluation.verification import Protocol
from pipeline.iris.geometry import Floats
from pipeline.iris.pairwise import FAILED
from pipeline.iris.params import OwnMatcher

# Scores are bent onto the iris code's scale: the typical pair of eyes at 0.45, of one eye at 0.15.
_STRANGERS, _STEEPNESS = 0.45, 0.8
Files = Sequence[Path | None]
Scores = NDArray[np.float64]


class Command:
    def __init__(self, params: OwnMatcher) -> None:
        self.params = params
        self._typical: tuple[float, float] | None = None

    def calibrate(self, clean: Files, protocol: Protocol) -> Floats:
        """Learns the scores' scale and direction from a clean set, whose distances it returns."""
        scores = self._scores(clean, clean)
        parts = [
            scores[trials & ~np.isnan(scores)] for trials in (protocol.impostor, protocol.genuine)
        ]
        if not all(map(len, parts)) or np.median(parts[0]) == np.median(parts[1]):
            raise self._fault("doesn't tell clean images of one eye from those of two")
        self._typical = float(np.median(parts[0])), float(np.median(parts[1]))
        return self._as_distances(scores)

    def distances(self, probes: Files, gallery: Files) -> Floats:
        return self._as_distances(self._scores(probes, gallery))

    def _as_distances(self, scores: Scores) -> Floats:
        assert self._typical, "calibrate it first"
        different, same = self._typical
        distances = _STRANGERS * (
            1 - np.tanh(_STEEPNESS * (scores - different) / (same - different))
        )
        return np.nan_to_num(distances, nan=FAILED).astype(np.float32)

    def _scores(self, probes: Files, gallery: Files) -> Scores:
        rows, columns = ([i for i, file in enumerate(side) if file] for side in (probes, gallery))
        table, count = np.full((len(probes), len(gallery)), np.nan), len(rows) * len(columns)
        if not count:
            return table
        with TemporaryFile("w+") as pairs, TemporaryFile("w+") as printed:
            names = ([str(file) for file in side if file] for side in (probes, gallery))
            pairs.writelines(f"{probe}\t{enrolled}\n" for probe, enrolled in product(*names))
            pairs.seek(0)
            try:
                subprocess.run(
                    shlex.split(self.params.command),
                    stdin=pairs,
                    stdout=printed,
                    timeout=60 * self.params.minutes,
                    check=True,
                )
                printed.seek(0)
                scores = np.fromiter(map(float, filter(str.strip, printed)), np.float64)
            except OSError as error:
                raise self._fault(f"can't be started ({error.strerror})") from None
            except subprocess.TimeoutExpired:
                raise self._fault("took longer than own_matcher.minutes") from None
            except subprocess.CalledProcessError as error:
                raise self._fault(f"ended with status {error.returncode}") from None
            except ValueError:
                raise self._fault("printed a line that is neither a number nor nan") from None
        if len(scores) != count:
            raise self._fault(f"printed {len(scores):,} scores for {count:,} pairs")
        scores[np.isinf(scores)] = np.nan
        table[np.ix_(rows, columns)] = scores.reshape(len(rows), len(columns))
        return table

    def _fault(self, what: str) -> UserError:
        return UserError(
            f"The matcher `{self.params.command}` {what}: mend it, or empty own_matcher.command "
            "in params.yaml."
        )
