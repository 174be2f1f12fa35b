"""Recognition error rates from the trials: by matcher, and by severity of blur."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from biorestore.iris.geometry import Floats
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow
from pipeline.iris.calibration.threshold import TARGET_FAR
from pipeline.iris.degradation import DegradationModel, probe_degradation
from pipeline.iris.evaluation.matchers import IRIS_CODE, Matchers
from pipeline.iris.evaluation.trials import CONDITIONS, Trials
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.verification import RocCurves, VerificationProtocol, accepts

SEVERITIES = {"mild": (0, 2.5), "moderate": (2.5, 6), "severe": (6, np.inf)}


@dataclass(frozen=True)
class SeverityResults:
    """The results of the probes in one range of blur.

    `tar` is at the threshold that gives each condition the target FAR over all its probes.
    """

    name: str
    probes: int
    tar: dict[str, Estimate]
    psnr: dict[str, float]


@dataclass(frozen=True)
class MatcherResults:
    """One matcher's metrics, by condition and then by name."""

    metrics: dict[str, dict[str, Estimate]]
    threshold: float  # Set for the target FAR on the validation people's clean images.

    @property
    def gains(self) -> dict[str, Estimate]:
        before, after = self.metrics["degraded"], self.metrics["restored"]
        return {name: after[name] - before[name] for name in after}

    @property
    def recovered_share(self) -> Estimate | None:
        """The share of the TAR lost to degradation that is recovered, or None if none was lost."""
        clean, degraded, restored = (
            self.metrics[condition]["tar_at_far_0_001"].draws for condition in CONDITIONS
        )
        lost = np.where(clean > degraded, clean - degraded, np.nan)
        return None if np.isnan(lost[0]) else Estimate((restored - degraded) / lost)


@dataclass(frozen=True)
class RecognitionResults:
    """Every field but `others` is the iris code's. `main` also holds the image quality metrics."""

    main: MatcherResults
    others: dict[str, MatcherResults]
    curves: dict[str, RocCurves]
    unsegmented: dict[str, int]
    severities: list[SeverityResults]
    unscreened_eer: Estimate  # Of clean probes, with screened-out captures as false rejects.
    genuine_trials: int
    impostor_trials: int


def bootstrap_people(trials: Trials, resamples: int) -> Bootstrap:
    rows = trials.crops.rows + trials.left_out(include_screened=True)
    return Bootstrap([row.person for row in rows], resamples)


def measure_recognition(
    matchers: Matchers, trials: Trials, degradation: DegradationModel, people: Bootstrap
) -> RecognitionResults:
    failures, rows = trials.left_out(), trials.crops.rows
    protocol = VerificationProtocol([*rows, *failures], rows)
    genuine_trials, impostor_trials = int(protocol.genuine.sum()), int(protocol.impostor.sum())
    if not (genuine_trials and impostor_trials):
        raise UserError(
            f"The {trials.split} split needs two eyes, and two images of one of them: add more "
            "captures, or raise its fraction in iris_crop."
        )

    def curves_of(distances: Floats, rejected: Sequence[ManifestRow] = failures) -> RocCurves:
        """Counts the `rejected` captures as probes that match no one."""
        padded = np.pad(distances, ((0, len(rejected)), (0, 0)), constant_values=FAILURE_DISTANCE)
        return RocCurves(padded, VerificationProtocol([*rows, *rejected], rows), people)

    def matcher_results(matcher: str, curves: dict[str, RocCurves]) -> MatcherResults:
        metrics = {condition: curves[condition].metrics() for condition in CONDITIONS}
        for condition in CONDITIONS:
            tar, far = curves[condition].at_threshold(matchers.thresholds[matcher])
            metrics[condition] |= {"tar_at_threshold": tar, "far_at_threshold": far}
        return MatcherResults(metrics, matchers.thresholds[matcher])

    others = {
        name: matcher_results(
            name, {condition: curves_of(by_condition[condition]) for condition in CONDITIONS}
        )
        for name, by_condition in trials.comparisons.distances.items()
        if name != IRIS_CODE
    }
    distances = trials.comparisons.distances[IRIS_CODE]
    curves = {condition: curves_of(distances[condition]) for condition in CONDITIONS}
    main = matcher_results(IRIS_CODE, curves)
    for condition, metrics in trials.full_reference.items():
        main.metrics[condition] |= metrics.estimates(people, [row.person for row in rows])
    return RecognitionResults(
        main=main,
        others=others,
        curves=curves,
        unsegmented={
            condition: sum(not template.code for template in templates) + len(failures)
            for condition, templates in trials.comparisons.templates.items()
        },
        severities=_severities(trials, degradation, distances, curves, people),
        unscreened_eer=curves_of(distances["clean"], trials.left_out(include_screened=True)).eer(),
        genuine_trials=genuine_trials,
        impostor_trials=impostor_trials,
    )


def _severities(
    trials: Trials,
    degradation: DegradationModel,
    distances: dict[str, Floats],
    curves: dict[str, RocCurves],
    people: Bootstrap,
) -> list[SeverityResults]:
    rows, severities = trials.crops.rows, []
    blur = np.array([probe_degradation(row.key, degradation).blur for row in rows])
    genuine = VerificationProtocol(rows, rows).genuine
    for name, (low, high) in SEVERITIES.items():
        in_range = np.flatnonzero((low <= blur) & (blur < high))
        probe, mate = np.nonzero(genuine[in_range])
        if not len(probe):
            continue
        owners, tars = [rows[index].person for index in in_range[probe]], {}
        for condition in CONDITIONS:
            accepted = accepts(
                distances[condition][in_range[probe], mate], curves[condition].threshold(TARGET_FAR)
            )
            tars[condition] = people.mean(accepted.tolist(), owners)
        psnr = {
            condition: float(np.take(metrics.scores["psnr"], in_range).mean())
            for condition, metrics in trials.full_reference.items()
        }
        severities.append(SeverityResults(name, len(in_range), tars, psnr))
    return severities
