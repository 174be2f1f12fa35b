"""The figures that follow from the trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.data.manifest import Row
from pipeline.errors import UserError
from pipeline.evaluation.intervals import Estimate, Resampling
from pipeline.evaluation.verification import Curves, Protocol, accepts
from pipeline.iris.degrade import Recipe, degradation_of
from pipeline.iris.geometry import Floats
from pipeline.iris.pairwise import FAILED
from pipeline.iris.panel import CODE, Panel
from pipeline.iris.threshold import FAR
from pipeline.iris.trials import ARMS, Trials

SEVERITIES = {"mild": (0, 2.5), "moderate": (2.5, 6), "severe": (6, np.inf)}


@dataclass(frozen=True)
class Severity:
    """The probes in one range of blur. `tar` is at each arm's threshold for FAR over all probes."""

    name: str
    probes: int
    tar: dict[str, Estimate]
    psnr: dict[str, float]


@dataclass(frozen=True)
class Recognition:
    """By one matcher."""

    metrics: dict[str, dict[str, Estimate]]
    threshold: float  # For FAR, set on the validation people's clean images.

    @property
    def gains(self) -> dict[str, Estimate]:
        before, after = self.metrics["degraded"], self.metrics["restored"]
        return {name: after[name] - before[name] for name in after}

    @property
    def won_back(self) -> Estimate | None:
        """The share of the lost TAR at FAR, if any was lost."""
        clean, degraded, restored = (self.metrics[arm]["tar_at_far_0_001"].draws for arm in ARMS)
        lost = np.where(clean > degraded, clean - degraded, np.nan)
        return None if np.isnan(lost[0]) else Estimate((restored - degraded) / lost)


@dataclass(frozen=True)
class Findings:
    """All but `others` are the iris code's, and `main` has the image measures too."""

    main: Recognition
    others: dict[str, Recognition]
    curves: dict[str, Curves]
    not_located: dict[str, int]
    severities: list[Severity]
    unscreened_eer: Estimate  # Of the clean arm, with screened-out captures as rejections.
    genuine_trials: int
    impostor_trials: int


def resampling_of(trials: Trials, resamples: int) -> Resampling:
    rows = trials.crops.rows + trials.left_out(screened_too=True)
    return Resampling([row.person for row in rows], resamples)


def find(panel: Panel, trials: Trials, recipe: Recipe, people: Resampling) -> Findings:
    failed, rows = trials.left_out(), trials.crops.rows
    protocol = Protocol([*rows, *failed], rows)
    genuine_trials, impostor_trials = int(protocol.genuine.sum()), int(protocol.impostor.sum())
    if not (genuine_trials and impostor_trials):
        raise UserError(
            f"The {trials.split} split needs two eyes, and two images of one of them: add more "
            "captures, or raise its fraction in iris_crop."
        )

    def curves_of(distances: Floats, rejected: Sequence[Row] = failed) -> Curves:
        """The `rejected` captures are probes too, and match no one."""
        padded = np.pad(distances, ((0, len(rejected)), (0, 0)), constant_values=FAILED)
        return Curves(padded, Protocol([*rows, *rejected], rows), people)

    def recognition(matcher: str, curves: dict[str, Curves]) -> Recognition:
        metrics = {arm: curves[arm].metrics() for arm in ARMS}
        for arm in ARMS:
            tar, far = curves[arm].at_threshold(panel.thresholds[matcher])
            metrics[arm] |= {"tar_at_threshold": tar, "far_at_threshold": far}
        return Recognition(metrics, panel.thresholds[matcher])

    others = {
        name: recognition(name, {arm: curves_of(by_arm[arm]) for arm in ARMS})
        for name, by_arm in trials.comparisons.distances.items()
        if name != CODE
    }
    tables = trials.comparisons.distances[CODE]
    curves = {arm: curves_of(tables[arm]) for arm in ARMS}
    main = recognition(CODE, curves)
    for arm, fidelity in trials.fidelity.items():
        main.metrics[arm] |= fidelity.estimates(people, [row.person for row in rows])
    return Findings(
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
    recipe: Recipe,
    tables: dict[str, Floats],
    curves: dict[str, Curves],
    people: Resampling,
) -> list[Severity]:
    rows, severities = trials.crops.rows, []
    blur = np.array([degradation_of(row.key, recipe).blur for row in rows])
    genuine = Protocol(rows, rows).genuine
    for name, (low, high) in SEVERITIES.items():
        chosen = np.flatnonzero((low <= blur) & (blur < high))
        probe, mate = np.nonzero(genuine[chosen])
        if not len(probe):
            continue
        owners, tars = [rows[index].person for index in chosen[probe]], {}
        for arm in ARMS:
            accepted = accepts(tables[arm][chosen[probe], mate], curves[arm].threshold(FAR))
            tars[arm] = people.mean(accepted.tolist(), owners)
        psnr = {
            arm: float(np.take(f.scores["psnr"], chosen).mean())
            for arm, f in trials.fidelity.items()
        }
        severities.append(Severity(name, len(chosen), tars, psnr))
    return severities
