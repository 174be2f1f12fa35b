"""Faces from simulated cameras, through the code of `restore` and through bicubic upscaling."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from biorestore.face.alignment import FACE_SIZE
from biorestore.face.restoration import FaceRestorer
from biorestore.images.pixels import ImageData, Pixels, resize
from biorestore.result import Status
from pipeline.core.progress import track
from pipeline.data.shards import Shards
from pipeline.face.cameras import CONDITIONS, Condition
from pipeline.face.datasets.landmarks import landmarks_of
from pipeline.face.evaluation.identity import Gallery, measure_identity
from pipeline.face.evaluation.recognizers import Recognizer
from pipeline.face.evaluation.skin_tone import GROUPS, skin_tone_group
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.psnr import psnr

METHODS = BICUBIC, SAM3D = "bicubic", "sam3d"
MIN_PEOPLE_IN_GROUP = 5  # A bootstrap of fewer gives intervals that are far too narrow.
_IMAGES_SHOWN = 8
Measures = dict[str, Estimate]


@dataclass(frozen=True)
class ConditionResults:
    """`rates` are the shares of the faces that are `refused`, and `worse` than bicubic."""

    condition: Condition
    by_method: dict[str, Measures]
    rates: Measures
    examples: dict[str, list[Pixels]]

    @property
    def gain(self) -> Measures:
        before, after = (self.by_method[method] for method in METHODS)
        return {name: after[name] - before[name] for name in after if name in before}


@dataclass(frozen=True)
class SkinToneResults:
    key: str
    title: str
    faces: int
    measures: Measures


@dataclass(frozen=True)
class CameraResults:
    """`sharp` has the identity measures of the originals, if a recogniser was named."""

    conditions: list[ConditionResults]
    skin_tones: list[SkinToneResults]
    sharp: Measures


@dataclass
class _Outcomes:
    """One condition's values, face by face."""

    psnr: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in METHODS})
    templates: dict[str, list[object]] = field(
        default_factory=lambda: {name: [] for name in METHODS}
    )
    refused: list[bool] = field(default_factory=list)
    examples: dict[str, list[Pixels]] = field(default_factory=dict)

    @property
    def gains(self) -> NDArray[np.float64]:
        return np.subtract(self.psnr[SAM3D], self.psnr[BICUBIC])


def evaluate_conditions(
    faces: Shards,
    count: int,
    restorers: Mapping[int, FaceRestorer],
    identity: tuple[Recognizer, Gallery] | None,
    resamples: int,
) -> CameraResults:
    """Restores the first `count` faces in each condition. `restorers` are by scale."""
    owners = [row.person for row in faces.rows[:count]]
    people, recognizer = Bootstrap(owners, resamples), identity[0] if identity else None
    outcomes = {
        condition: _restore_all(condition, faces, count, restorers[condition.scale], recognizer)
        for condition in track(CONDITIONS, "Restoring faces", len(CONDITIONS))
    }
    recognition: dict[str, Measures] = {}
    if identity:
        probes = {
            f"{condition.name}/{method}": outcome.templates[method]
            for condition, outcome in outcomes.items()
            for method in METHODS
        }
        sharp = {"sharp": identity[1].templates[:count]}
        recognition = measure_identity(*identity, {**sharp, **probes}, people)
    results = []
    for condition, outcome in outcomes.items():
        by_method = {
            method: {"psnr": people.mean(outcome.psnr[method], owners)}
            | recognition.get(f"{condition.name}/{method}", {})
            for method in METHODS
        }
        rates = {
            "worse": people.mean((outcome.gains < 0).tolist(), owners),
            "refused": people.mean(outcome.refused, owners),
        }
        results.append(ConditionResults(condition, by_method, rates, outcome.examples))
    skin_tones = _by_skin_tone(faces, owners, outcomes, resamples)
    return CameraResults(results, skin_tones, recognition.get("sharp", {}))


def _restore_all(
    condition: Condition,
    faces: Shards,
    count: int,
    restore: FaceRestorer,
    recognizer: Recognizer | None,
) -> _Outcomes:
    """A face that isn't restored is upscaled like the rest, and so gains nothing."""
    outcomes = _Outcomes()
    for index, row in enumerate(faces.rows[:count]):
        small, sharp = condition.capture(faces.image(index), row.key)
        result = restore(ImageData(small))
        images = dict.fromkeys(METHODS, resize(small, FACE_SIZE))
        if result.output and result.status is Status.RESTORED:
            images[SAM3D] = resize(result.output.pixels, FACE_SIZE)
        outcomes.refused.append(result.status is Status.REFUSED)
        for method, image in images.items():
            outcomes.psnr[method].append(psnr(image, sharp))
            if recognizer:
                outcomes.templates[method].append(recognizer.template(image, landmarks_of(row)))
        if index < _IMAGES_SHOWN:
            shown = {"Bicubic": images[BICUBIC], "Restored": images[SAM3D], "Original": sharp}
            for title, image in shown.items():
                outcomes.examples.setdefault(title, []).append(image)
    return outcomes


def _by_skin_tone(
    faces: Shards, owners: list[str], outcomes: Mapping[Condition, _Outcomes], resamples: int
) -> list[SkinToneResults]:
    """Each face counts once, with its mean over the conditions."""
    per_face = {
        "clean_gain": np.mean([o.gains for c, o in outcomes.items() if not c.jpeg_quality], axis=0),
        "camera_gain": np.mean([o.gains for c, o in outcomes.items() if c.jpeg_quality], axis=0),
        "worse": np.mean([outcome.gains < 0 for outcome in outcomes.values()], axis=0),
        "refused": np.mean([outcome.refused for outcome in outcomes.values()], axis=0),
    }
    tones = [
        skin_tone_group(faces.image(i), landmarks_of(faces.rows[i])) for i in range(len(owners))
    ]
    results = []
    for key, title, _ in GROUPS:
        members = [index for index, tone in enumerate(tones) if tone == key]
        names = [owners[index] for index in members]
        if len(set(names)) >= MIN_PEOPLE_IN_GROUP:
            people = Bootstrap(names, resamples)
            measures = {name: people.mean(x[members], names) for name, x in per_face.items()}
            results.append(SkinToneResults(key, title, len(members), measures))
    return results
