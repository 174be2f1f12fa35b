"""The matcher that judges a trial, and its threshold. Scores stay on the matcher's own scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from biorestore.face.embedding import FaceEmbedder, cosine_distances
from biorestore.iris.matchers.iris_code import DEFAULT_THRESHOLD, hamming_distances
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow
from pipeline.face.evaluation.recognizers import CALIBRATION_FACES, load_embedder
from pipeline.iris.calibration.threshold import (
    MIN_EYES,
    TARGET_FAR,
    impostor_pairs,
    safe_threshold,
)
from pipeline.metrics.matcher_command import MatcherCommand, Scores
from pipeline.metrics.verification import VerificationProtocol, can_bound_far
from pipeline.tools.trial.modalities import Modality, Template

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
    modality: Modality

    @classmethod
    def of(
        cls,
        rows: Sequence[ManifestRow],
        templates: Sequence[Template],
        scores: Scores,
        modality: Modality,
    ) -> Self:
        codes = [template.code for template in templates]
        return cls(rows, scores, impostor_pairs(hamming_distances(codes, codes), rows), modality)

    @property
    def subjects(self) -> int:
        return count_subjects(self.rows)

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
        if gallery.subjects < MIN_EYES:
            return Threshold(
                DEFAULT_THRESHOLD,
                f"the default, set on IIT Delhi's camera: it takes {MIN_EYES} gallery eyes to set "
                f"your own, and you have {gallery.subjects}",
            )
        distances = np.nan_to_num(gallery.scores, nan=FAILURE_DISTANCE).astype(np.float32)
        value = safe_threshold(distances, gallery.impostor, gallery.rows, ())
        source = f"set on {gallery.subjects} gallery eyes, for a FAR of {TARGET_FAR}"
        if not can_bound_far(gallery.subjects, TARGET_FAR):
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
                f"The gallery holds one {gallery.modality.subject}, which can't show whether your "
                "matcher's scores are distances or similarities: add another."
            )
        # Each image meets itself here, so one image of each subject shows the direction.
        same = ~VerificationProtocol(gallery.rows, gallery.rows).impostor
        sign = self.command.sign_of(gallery.scores, same, gallery.impostor)
        return (
            _counted(gallery, sign) if self.given is None else Threshold(self.given, _GIVEN, sign)
        )


@dataclass(frozen=True)
class EmbeddingMatcher:
    name: str
    embedder: FaceEmbedder
    given: float | None
    reads_files = False

    def scores(self, probes: Sequence[Template], gallery: Sequence[Template]) -> Scores:
        crops = [template.crop for template in gallery if template.crop is not None]
        if len(crops) > 1:
            self.embedder.calibrate(crops[:: math.ceil(len(crops) / CALIBRATION_FACES)])
        first, second = (
            [None if t.crop is None else self.embedder([t.crop])[0] for t in side]
            for side in (probes, gallery)
        )
        return cosine_distances(first, second).round(4)

    def threshold(self, gallery: GalleryPairs) -> Threshold:
        if not gallery.impostor.any():
            raise UserError(
                "The gallery holds one person, which can't show what range of input the "
                "recogniser takes: add another."
            )
        return _counted(gallery, 1) if self.given is None else Threshold(self.given, _GIVEN)


Matcher = IrisCodeMatcher | CommandMatcher | EmbeddingMatcher


def choose_iris_matcher(command: str | None, threshold: float | None) -> Matcher:
    _require_finite(threshold)
    if command is not None:
        return _command_matcher(command, "fix it, or leave --matcher out", threshold)
    if threshold is not None and not 0 <= threshold <= 0.5:
        raise UserError(
            f"--threshold is {threshold:g}, but the iris code's lies between 0 and 0.5: give "
            "one in that range, or name your own matcher with --matcher."
        )
    return IrisCodeMatcher(threshold)


def choose_face_matcher(file: Path | None, command: str | None, threshold: float | None) -> Matcher:
    _require_finite(threshold)
    if file is not None and command is None:
        if threshold is not None and not 0 <= threshold <= 2:
            raise UserError(
                f"--threshold is {threshold:g}, but a cosine distance lies between 0 and 2: give "
                "one less the similarity that your system asks for."
            )
        return EmbeddingMatcher(file.name, load_embedder(file), threshold)
    if command is not None and file is None:
        return _command_matcher(command, "fix it, or use --recognizer", threshold)
    raise UserError(
        "A trial of faces needs one recogniser, and none is built in: give either --recognizer "
        "with an ONNX model such as SFace, or --matcher with a command."
    )


def _require_finite(threshold: float | None) -> None:
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"--threshold is {threshold}: give a number.")


def _command_matcher(command: str, remedy: str, threshold: float | None) -> CommandMatcher:
    return CommandMatcher(MatcherCommand(command, remedy).checked(), threshold)


def _counted(gallery: GalleryPairs, sign: int) -> Threshold:
    """The laxest threshold that keeps to the target FAR on the gallery's impostor pairs."""
    impostor = gallery.scores[gallery.impostor & ~np.isnan(gallery.scores)]
    first_rejected = float(np.sort(sign * impostor)[int(TARGET_FAR * len(impostor))])
    source = f"set on {gallery.subjects} gallery {gallery.modality.subjects}, "
    if can_bound_far(gallery.subjects, TARGET_FAR):
        source += f"for a FAR of {TARGET_FAR}"
    else:
        source += f"which are too few to ensure a FAR of {TARGET_FAR}: give --threshold"
    return Threshold(sign * _just_below(first_rejected), source, sign)


def count_subjects(rows: Sequence[ManifestRow]) -> int:
    """How many eyes there are or, in a trial of faces, how many people."""
    return len({(row.person, row.eye) for row in rows})


def _just_below(score: float) -> float:
    """The next lower number of seven digits, which a user can give again with --threshold."""
    short = float(Context(prec=7).next_minus(Decimal(repr(score))))
    return min(short, math.nextafter(score, -math.inf))
