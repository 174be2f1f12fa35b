"""The iris report's charts, and the same curves as CSV for `dvc plots`."""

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


def det_and_severity(findings: RecognitionResults) -> Chart:
    figure, (det, severity) = new_axes(2, height=4.2)
    for offset, (arm, curves) in enumerate(findings.curves.items(), -1):
        rates = (norm.ppf(rate.clip(1e-6, 1 - 1e-6)) for rate in (curves.far[0], 1 - curves.tar[0]))
        det.plot(*rates, color=COLOURS[arm], linewidth=2, label=arm)
        tars = [group.tar[arm] for group in findings.severities]
        places = np.arange(len(tars)) + 0.15 * offset
        severity.vlines(
            places, *(100 * np.array([tar.interval for tar in tars]).T), color=COLOURS[arm]
        )
        severity.plot(places, [100 * tar.value for tar in tars], "o", color=COLOURS[arm], label=arm)
    labels, limits = [f"{100 * tick:g}" for tick in _TICKS], norm.ppf(_TICKS[[0, -1]])
    det.set_xticks(norm.ppf(_TICKS), labels)
    det.set_yticks(norm.ppf(_TICKS), labels)
    det.set(xlim=limits, ylim=limits, xlabel="False accepts, %", ylabel="False rejects, %")
    det.set_title("DET curve (lower is better)")
    det.legend(frameon=False)
    names = [f"{group.name}\n{group.probes} probes" for group in findings.severities]
    severity.set_xticks(range(len(names)), names)
    severity.set(ylabel=f"TAR at FAR {TARGET_FAR}, %", title="By severity of blur")
    return chart(figure, "DET curves, and true accepts by severity of blur")


def score_distributions(findings: RecognitionResults) -> Chart:
    figure, panels = new_axes(len(findings.curves), height=2.9)
    edges = np.arange(0, STEPS, _STEPS_PER_BAR)
    for panel, (arm, curves) in zip(panels, findings.curves.items(), strict=True):
        for accepted, colour, label in (
            (curves.far[0], "#b5b5b5", "different eyes"),
            (curves.tar[0], COLOURS[arm], "same eye"),
        ):
            shares = 100 * np.diff(accepted[edges])
            panel.stairs(shares, edges / STEPS, fill=True, color=colour, alpha=0.75, label=label)
        panel.axvline(findings.main.threshold, color="black", linestyle=":", label="threshold")
        panel.set(title=arm, xlabel="Distance", xlim=(0, 0.55))
        panel.sharey(panels[0])
        panel.legend(frameon=False, loc="upper left", fontsize="small")
    panels[0].set_ylabel("Trials, %")
    return chart(figure, "Distances between the same eye and between different eyes, in each arm")


def write_plot_data(folder: Path, findings: RecognitionResults) -> None:
    det = ["log10_far,clean,degraded,restored"]
    for exponent in np.linspace(-4, -0.3, 38):
        rejects = (
            1 - (c.tar[0] * (c.far[0] <= 10**exponent)).max() for c in findings.curves.values()
        )
        det.append(",".join(f"{value:.5g}" for value in (exponent, *rejects)))
    (folder / "det.csv").write_text("\n".join(det) + "\n")
