"""The matcher that judges a trial, and its threshold. Scores stay on the matcher's own scale."""

import math
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Self

import numpy as np
from numpy.typing import NDArray

from biorestore.iris.matchers.iris_code import DEFAULT_THRESHOLD, hamming_distances
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from pipeline.core.errors import UserError
from pipeline.core.progress import count_of
from pipeline.data.manifest import ManifestRow
from pipeline.iris.calibration.threshold import (
    MIN_EYES,
    TARGET_FAR,
    impostor_pairs,
    safe_threshold,
)
from pipeline.iris.evaluation.external_matcher import MatcherCommand, Scores
from pipeline.metrics.verification import VerificationProtocol, can_bound_far
from pipeline.tools.trial.templates import Template

_GIVEN = "given with --threshold"


@dataclass(frozen=True)
class Threshold:
    """`value` is the worst score that matches. `sign` is 1 for distances, -1 for similarities."""

    value: float
    source: str
    sign: int = 1

    def accepts(self, scores: Scores) -> NDArray[np.bool_]:
        """A comparison that failed has the score NaN, and is rejected."""
        return self.sign * scores <= self.sign * self.value

    def __str__(self) -> str:
        return f"{self.value} or {'less' if self.sign > 0 else 'more'} ({self.source})"


@dataclass(frozen=True)
class GalleryPairs:
    """Gallery images compared with each other, which is all that a threshold may depend on."""

    rows: Sequence[ManifestRow]
    scores: Scores
    impostor: NDArray[np.bool_]

    @classmethod
    def of(cls, rows: Sequence[ManifestRow], templates: Sequence[Template], scores: Scores) -> Self:
        codes = [template.code for template in templates]
        return cls(rows, scores, impostor_pairs(hamming_distances(codes, codes), rows))

    @property
    def eyes(self) -> int:
        return count_eyes(self.rows)

    @property
    def aliases(self) -> list[tuple[ManifestRow, ManifestRow]]:
        """Images of eyes that have different labels, but clearly match."""
        labelled = VerificationProtocol(self.rows, self.rows).impostor
        pairs = np.argwhere(np.triu(labelled & ~self.impostor))
        return [(self.rows[first], self.rows[second]) for first, second in pairs]


@dataclass(frozen=True)
class IrisCodeMatcher:
    given: float | None
    name = "the iris code"
    reads_files = False

    def scores(self, probes: Sequence[Template], gallery: Sequence[Template]) -> Scores:
        distances = hamming_distances([t.code for t in probes], [t.code for t in gallery])
        return np.where(distances < FAILURE_DISTANCE, distances.astype(float).round(4), np.nan)

    def threshold(self, gallery: GalleryPairs) -> Threshold:
        if self.given is not None:
            return Threshold(self.given, _GIVEN)
        if gallery.eyes < MIN_EYES:
            return Threshold(
                DEFAULT_THRESHOLD,
                f"the default, set on IIT Delhi's camera: it takes {MIN_EYES} gallery eyes to set "
                f"your own, and you have {gallery.eyes}",
            )
        distances = np.nan_to_num(gallery.scores, nan=FAILURE_DISTANCE).astype(np.float32)
        value = safe_threshold(distances, gallery.impostor, gallery.rows, ())
        source = f"set on {gallery.eyes} gallery eyes, for a FAR of {TARGET_FAR}"
        if not can_bound_far(gallery.eyes, TARGET_FAR):
            source += ", with a safety margin because they are few"
        return Threshold(value, source)


@dataclass(frozen=True)
class CommandMatcher:
    command: MatcherCommand
    given: float | None
    reads_files = True

    @property
    def name(self) -> str:
        return self.command.command

    def scores(self, probes: Sequence[Template], gallery: Sequence[Template]) -> Scores:
        return self.command.scores([t.file for t in probes], [t.file for t in gallery])

    def threshold(self, gallery: GalleryPairs) -> Threshold:
        if not gallery.impostor.any():
            raise UserError(
                "The gallery holds one eye, which can't show whether your matcher's scores are "
                "distances or similarities: add another eye."
            )
        # Each image meets itself here, so one image of each eye is enough to show the direction.
        same_eye = ~VerificationProtocol(gallery.rows, gallery.rows).impostor
        genuine, impostor = (
            gallery.scores[pairs & ~np.isnan(gallery.scores)]
            for pairs in (same_eye, gallery.impostor)
        )
        if not (len(genuine) and len(impostor)) or np.median(genuine) == np.median(impostor):
            raise self.command.error("doesn't tell the gallery's eyes apart")
        sign = 1 if np.median(genuine) < np.median(impostor) else -1
        if self.given is not None:
            return Threshold(self.given, _GIVEN, sign)
        first_rejected = float(np.sort(sign * impostor)[int(TARGET_FAR * len(impostor))])
        source = f"set on {count_of(gallery.eyes, 'gallery eye')}, "
        if can_bound_far(gallery.eyes, TARGET_FAR):
            source += f"for a FAR of {TARGET_FAR}"
        else:
            source += f"which are too few to ensure a FAR of {TARGET_FAR}: give --threshold"
        return Threshold(sign * _just_below(first_rejected), source, sign)


Matcher = IrisCodeMatcher | CommandMatcher


def choose_matcher(command: str | None, threshold: float | None) -> Matcher:
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"--threshold is {threshold}: give a number.")
    if command is None:
        if threshold is not None and not 0 <= threshold <= 0.5:
            raise UserError(
                f"--threshold is {threshold:g}, but the iris code's lies between 0 and 0.5: give "
                "one in that range, or name your own matcher with --matcher."
            )
        return IrisCodeMatcher(threshold)
    external = MatcherCommand(command, "fix it, or leave --matcher out")
    try:
        words = shlex.split(command)
    except ValueError:
        raise external.error("has a quote that never ends") from None
    if not (words and shutil.which(words[0])):
        raise external.error("names no program that can be started")
    return CommandMatcher(external, threshold)


def count_eyes(rows: Sequence[ManifestRow]) -> int:
    return len({(row.person, row.eye) for row in rows})


def _just_below(score: float) -> float:
    """The next lower number of seven digits, which a user can give again with --threshold."""
    short = float(Context(prec=7).next_minus(Decimal(repr(score))))
    return min(short, math.nextafter(score, -math.inf))
