"""The figures that follow from the trials."""

from dataclasses import dataclass

import numpy as np

from pipeline.errors import UserError
from pipeline.evaluation.intervals import Estimate, Resampling
from pipeline.evaluation.verification import STEPS, Curves
from pipeline.iris.degrade import Recipe
from pipeline.iris.trials import ARMS, Trials, degradation_of

FAR = 0.001
SEVERITIES = {"mild": (0, 2.5), "moderate": (2.5, 6), "severe": (6, np.inf)}


@dataclass(frozen=True)
class Severity:
    """The probes in one range of blur. `tar` is at each arm's threshold for FAR over all probes."""

    name: str
    probes: int
    tar: dict[str, Estimate]
    psnr: dict[str, float]


@dataclass(frozen=True)
class Findings:
    curves: dict[str, Curves]
    metrics: dict[str, dict[str, Estimate]]
    not_located: dict[str, int]
    severities: list[Severity]
    threshold: float  # For FAR, set on the validation people's clean images.
    unscreened_eer: Estimate  # Of the clean arm, with screened-out captures as rejections.
    genuine_trials: int
    impostor_trials: int

    @property
    def gains(self) -> dict[str, Estimate]:
        before, after = self.metrics["degraded"], self.metrics["restored"]
        return {name: after[name] - before[name] for name in after}


def find(trials: Trials, validation: Trials, recipe: Recipe, resamples: int) -> Findings:
    failed, rows = trials.left_out(), trials.crops.rows
    everyone = _resampling(trials, resamples)
    matched = {arm: trials.match(arm, failed) for arm in ARMS}
    protocol = matched["clean"][1]
    genuine, impostor = protocol.genuine, protocol.impostor
    if not (genuine.any() and impostor.any()):
        raise UserError(
            f"The {trials.split} split needs two eyes, and two images of one of them: add more "
            "captures, or raise its fraction in iris_crop."
        )
    curves = {arm: Curves(*matched[arm], everyone) for arm in ARMS}
    threshold = Curves(*validation.match("clean", []), _resampling(validation, 0)).threshold(FAR)

    metrics = {arm: curves[arm].metrics() for arm in ARMS}
    for arm in ARMS:
        tar, far = curves[arm].at_threshold(threshold)
        metrics[arm] |= {"tar_at_threshold": tar, "far_at_threshold": far}
    for arm, fidelity in trials.fidelity.items():
        metrics[arm] |= fidelity.estimates(everyone, [row.person for row in rows])

    blur = np.array([degradation_of(row, recipe).blur for row in rows])
    severities = []
    for name, (low, high) in SEVERITIES.items():
        chosen = np.flatnonzero((low <= blur) & (blur < high))
        probe, mate = np.nonzero(genuine[chosen])
        if not len(probe):
            continue
        people = [rows[index].person for index in chosen[probe]]
        tars = {}
        for arm in ARMS:
            steps = np.rint(matched[arm][0][chosen[probe], mate] * STEPS)
            accepted = steps <= round(curves[arm].threshold(FAR) * STEPS)
            tars[arm] = everyone.mean(accepted.tolist(), people)
        psnr = {
            arm: float(np.take(f.scores["psnr"], chosen).mean())
            for arm, f in trials.fidelity.items()
        }
        severities.append(Severity(name, len(chosen), tars, psnr))

    return Findings(
        curves=curves,
        metrics=metrics,
        not_located={
            arm: sum(code is None for code in trials.codes[arm]) + len(failed) for arm in ARMS
        },
        severities=severities,
        threshold=threshold,
        unscreened_eer=Curves(
            *trials.match("clean", trials.left_out(screened_too=True)), everyone
        ).eer(),
        genuine_trials=int(genuine.sum()),
        impostor_trials=int(impostor.sum()),
    )


def _resampling(trials: Trials, resamples: int) -> Resampling:
    rows = trials.crops.rows + trials.left_out(screened_too=True)
    return Resampling([row.person for row in rows], resamples)
