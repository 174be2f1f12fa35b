"""The figures that follow from the trials."""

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
class Severity:
    """The probes in one range of blur. `tar` is at each arm's threshold for FAR over all probes."""

    name: str
    probes: int
    tar: dict[str, Estimate]
    psnr: dict[str, float]


@dataclass(frozen=True)
class MatcherResults:
    """By one matcher."""

    metrics: dict[str, dict[str, Estimate]]
    threshold: float  # For FAR, set on the validation people's clean images.

    @property
    def gains(self) -> dict[str, Estimate]:
        before, after = self.metrics["degraded"], self.metrics["restored"]
        return {name: after[name] - before[name] for name in after}

    @property
    def recovered_share(self) -> Estimate | None:
        """The share of the lost TAR at FAR, if any was lost."""
        clean, degraded, restored = (
            self.metrics[arm]["tar_at_far_0_001"].draws for arm in CONDITIONS
        )
        lost = np.where(clean > degraded, clean - degraded, np.nan)
        return None if np.isnan(lost[0]) else Estimate((restored - degraded) / lost)


@dataclass(frozen=True)
class RecognitionResults:
    """All but `others` are the iris code's, and `main` has the image measures too."""

    main: MatcherResults
    others: dict[str, MatcherResults]
    curves: dict[str, RocCurves]
    not_located: dict[str, int]
    severities: list[Severity]
    unscreened_eer: Estimate  # Of the clean arm, with screened-out captures as rejections.
    genuine_trials: int
    impostor_trials: int


def bootstrap_people(trials: Trials, resamples: int) -> Bootstrap:
    rows = trials.crops.rows + trials.left_out(screened_too=True)
    return Bootstrap([row.person for row in rows], resamples)


def measure_recognition(
    matchers: Matchers, trials: Trials, recipe: DegradationModel, people: Bootstrap
) -> RecognitionResults:
    failed, rows = trials.left_out(), trials.crops.rows
    protocol = VerificationProtocol([*rows, *failed], rows)
    genuine_trials, impostor_trials = int(protocol.genuine.sum()), int(protocol.impostor.sum())
    if not (genuine_trials and impostor_trials):
        raise UserError(
            f"The {trials.split} split needs two eyes, and two images of one of them: add more "
            "captures, or raise its fraction in iris_crop."
        )

    def curves_of(distances: Floats, rejected: Sequence[ManifestRow] = failed) -> RocCurves:
        """The `rejected` captures are probes too, and match no one."""
        padded = np.pad(distances, ((0, len(rejected)), (0, 0)), constant_values=FAILURE_DISTANCE)
        return RocCurves(padded, VerificationProtocol([*rows, *rejected], rows), people)

    def recognition(matcher: str, curves: dict[str, RocCurves]) -> MatcherResults:
        metrics = {arm: curves[arm].metrics() for arm in CONDITIONS}
        for arm in CONDITIONS:
            tar, far = curves[arm].at_threshold(matchers.thresholds[matcher])
            metrics[arm] |= {"tar_at_threshold": tar, "far_at_threshold": far}
        return MatcherResults(metrics, matchers.thresholds[matcher])

    others = {
        name: recognition(name, {arm: curves_of(by_arm[arm]) for arm in CONDITIONS})
        for name, by_arm in trials.comparisons.distances.items()
        if name != IRIS_CODE
    }
    tables = trials.comparisons.distances[IRIS_CODE]
    curves = {arm: curves_of(tables[arm]) for arm in CONDITIONS}
    main = recognition(IRIS_CODE, curves)
    for arm, fidelity in trials.fidelity.items():
        main.metrics[arm] |= fidelity.estimates(people, [row.person for row in rows])
    return RecognitionResults(
        main=main,
        others=others,
        curves=curves,
        not_located={
            arm: sum(not one.code for one in templates) + len(failed)
            for arm, templates in trials.comparisons.templates.items()
        },
        severities=_severities(trials, recipe, tables, curves, people),
        unscreened_eer=curves_of(tables["clean"], trials.left_out(screened_too=True)).eer(),
        genuine_trials=genuine_trials,
        impostor_trials=impostor_trials,
    )


def _severities(
    trials: Trials,
    recipe: DegradationModel,
    tables: dict[str, Floats],
    curves: dict[str, RocCurves],
    people: Bootstrap,
) -> list[Severity]:
    rows, severities = trials.crops.rows, []
    blur = np.array([probe_degradation(row.key, recipe).blur for row in rows])
    genuine = VerificationProtocol(rows, rows).genuine
    for name, (low, high) in SEVERITIES.items():
        chosen = np.flatnonzero((low <= blur) & (blur < high))
        probe, mate = np.nonzero(genuine[chosen])
        if not len(probe):
            continue
        owners, tars = [rows[index].person for index in chosen[probe]], {}
        for arm in CONDITIONS:
            accepted = accepts(tables[arm][chosen[probe], mate], curves[arm].threshold(TARGET_FAR))
            tars[arm] = people.mean(accepted.tolist(), owners)
        psnr = {
            arm: float(np.take(f.scores["psnr"], chosen).mean())
            for arm, f in trials.fidelity.items()
        }
        severities.append(Severity(name, len(chosen), tars, psnr))
    return severities
