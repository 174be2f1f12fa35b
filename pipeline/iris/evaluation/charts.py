"""The iris report's charts, and the DET curves as CSV for `dvc plots`."""

from pathlib import Path

import numpy as np
from scipy.stats import norm

from pipeline.iris.calibration.threshold import TARGET_FAR
from pipeline.iris.evaluation.recognition import RecognitionResults
from pipeline.metrics.report import AFTER, BEFORE, REFERENCE, Chart, chart, new_axes
from pipeline.metrics.verification import STEPS

COLOURS = {"clean": REFERENCE, "degraded": BEFORE, "restored": AFTER}
_TICKS = np.array([0.0001, 0.001, 0.01, 0.05, 0.2, 0.5])
_STEPS_PER_BAR = 50


def det_and_severity(results: RecognitionResults) -> Chart:
    figure, (det, severity) = new_axes(2, height=4.2)
    for offset, (condition, curves) in enumerate(results.curves.items(), -1):
        rates = (norm.ppf(rate.clip(1e-6, 1 - 1e-6)) for rate in (curves.far[0], 1 - curves.tar[0]))
        det.plot(*rates, color=COLOURS[condition], linewidth=2, label=condition)
        tars = [group.tar[condition] for group in results.severities]
        positions = np.arange(len(tars)) + 0.15 * offset
        severity.vlines(
            positions, *(100 * np.array([tar.interval for tar in tars]).T), color=COLOURS[condition]
        )
        severity.plot(
            positions,
            [100 * tar.value for tar in tars],
            "o",
            color=COLOURS[condition],
            label=condition,
        )
    labels, limits = [f"{100 * tick:g}" for tick in _TICKS], norm.ppf(_TICKS[[0, -1]])
    det.set_xticks(norm.ppf(_TICKS), labels)
    det.set_yticks(norm.ppf(_TICKS), labels)
    det.set(xlim=limits, ylim=limits, xlabel="False accepts, %", ylabel="False rejects, %")
    det.set_title("DET curve (lower is better)")
    det.legend(frameon=False)
    names = [
        f"{group.name}\n{group.probes} probe{'s' * (group.probes != 1)}"
        for group in results.severities
    ]
    severity.set_xticks(range(len(names)), names)
    severity.set(ylabel=f"TAR at FAR {TARGET_FAR}, %", title="By severity of blur")
    return chart(figure, "DET curves, and true accepts by severity of blur")


def score_distributions(results: RecognitionResults) -> Chart:
    figure, panels = new_axes(len(results.curves), height=2.9)
    edges = np.arange(0, STEPS, _STEPS_PER_BAR)
    for panel, (condition, curves) in zip(panels, results.curves.items(), strict=True):
        for accepted, colour, label in (
            (curves.far[0], "#b5b5b5", "impostor"),
            (curves.tar[0], COLOURS[condition], "genuine"),
        ):
            shares = 100 * np.diff(accepted[edges])
            panel.stairs(shares, edges / STEPS, fill=True, color=colour, alpha=0.75, label=label)
        panel.axvline(results.main.threshold, color="black", linestyle=":", label="threshold")
        panel.set(title=condition, xlabel="Distance", xlim=(0, 0.55))
        panel.sharey(panels[0])
        panel.legend(frameon=False, loc="upper left", fontsize="small")
    panels[0].set_ylabel("Trials, %")
    return chart(figure, "Genuine and impostor distances in each condition")


def write_plot_data(folder: Path, results: RecognitionResults) -> None:
    det = ["log10_far,clean,degraded,restored"]
    for exponent in np.linspace(-4, -0.3, 38):
        rejects = (
            1 - (curves.tar[0] * (curves.far[0] <= 10**exponent)).max()
            for curves in results.curves.values()
        )
        det.append(",".join(f"{value:.5g}" for value in (exponent, *rejects)))
    (folder / "det.csv").write_text("\n".join(det) + "\n")
