"""A user's matcher: a command that reads pairs of files and prints a score for each pair."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pipeline.core.errors import UserError

Files = Sequence[Path | None]
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class MatcherCommand:
    """Runs the command, and returns its own scores. `remedy` ends each error's message."""

    command: str
    remedy: str
    minutes: float | None = None

    def checked(self) -> Self:
        """Refuses, before any work, a command that can't be started."""
        try:
            words = shlex.split(self.command)
        except ValueError:
            raise self.error("has a quote that never ends") from None
        if not (words and shutil.which(words[0])):
            raise self.error("names no program that can be started")
        return self

    def scores(self, probes: Files, gallery: Files) -> Scores:
        """Returns (probes, gallery), with NaN where a file is missing or a comparison failed."""
        return self.score_tables([(probes, gallery)])[0]

    def score_tables(self, requests: Sequence[tuple[Files, Files]]) -> list[Scores]:
        """The `scores` of each request, from one run, in which each template is extracted once."""
        masks = [np.outer(_present(probes), _present(gallery)) for probes, gallery in requests]
        counts = [int(mask.sum()) for mask in masks]
        scores = self._run(requests, sum(counts)) if any(counts) else np.empty(0)
        tables = [np.full(mask.shape, np.nan) for mask in masks]
        parts = np.split(scores, np.cumsum(counts)[:-1])
        for table, mask, part in zip(tables, masks, parts, strict=True):
            table[mask] = np.where(np.isinf(part), np.nan, part)
        return tables

    def sign_of(
        self, scores: Scores, same: NDArray[np.bool_], different: NDArray[np.bool_] | None = None
    ) -> int:
        """1 if the scores are distances, or -1 for similarities. The masks mark identities."""
        masks = same, ~same if different is None else different
        genuine, impostor = (scores[mask & ~np.isnan(scores)] for mask in masks)
        if not (len(genuine) and len(impostor)) or np.median(genuine) == np.median(impostor):
            raise self.error("doesn't tell genuine from impostor pairs of clean images")
        return 1 if np.median(genuine) < np.median(impostor) else -1

    def error(self, problem: str) -> UserError:
        return UserError(f"The matcher `{self.command}` {problem}: {self.remedy}.")

    def _run(self, requests: Sequence[tuple[Files, Files]], count: int) -> Scores:
        names = [[[str(file) for file in side if file] for side in pair] for pair in requests]
        # Millions of pairs would fill a small /tmp.
        folder = next(Path(side[0]).parent for pair in names for side in pair if side)
        with TemporaryFile("w+", dir=folder) as pairs, TemporaryFile("w+", dir=folder) as output:
            for sides in names:
                pairs.writelines(f"{probe}\t{enrolled}\n" for probe, enrolled in product(*sides))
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
        return scores


def _present(files: Files) -> NDArray[np.bool_]:
    return np.array([file is not None for file in files], np.bool_)
