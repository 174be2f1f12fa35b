"""The text, tables and chart of the face report."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from biorestore.images.pixels import Pixels
from pipeline.core.progress import count_of
from pipeline.data.shards import Shards
from pipeline.face.evaluation.conditions import CameraResults
from pipeline.face.evaluation.conditions_report import summary_table, verdict
from pipeline.face.params import FaceEvaluateParams
from pipeline.metrics.bootstrap import Estimate, Values
from pipeline.metrics.report import (
    AFTER,
    BEFORE,
    Chart,
    ImageGrid,
    Report,
    ReportSection,
    chart,
    data_section,
    lpips_note,
    new_axes,
    verdict_on,
)
from pipeline.metrics.tables import MetricRow, Table, metric_table


@dataclass(frozen=True)
class ScaleResult:
    scale: int
    network: str
    mirror_average: bool
    bicubic: dict[str, Estimate]
    sam3d: dict[str, Estimate]
    bicubic_psnr: Values  # One value per face.
    sam3d_psnr: Values
    examples: dict[str, list[Pixels]]

    @property
    def gains(self) -> dict[str, Estimate]:
        return {name: self.sam3d[name] - self.bicubic[name] for name in self.sam3d}


def build_report(
    cameras: CameraResults,
    camera_sections: list[ReportSection],
    results: list[ScaleResult],
    faces: Shards,
    params: FaceEvaluateParams,
) -> Report:
    verdicts = [
        f"At {result.scale}x, {result.network} is {verdict_on(gain)} bicubic in PSNR: "
        f"{gain.text('+.2f', unit=' dB')}."
        for result in results
        for gain in [result.gains["psnr"]]
    ]
    method = (
        "Each value is a mean over 128 px faces, with no border cropped. PSNR is on RGB, as in the "
        "paper, and also on the Y channel, as in later papers. Brackets hold 95% intervals from "
        f"{params.resamples:,} bootstrap resamples of people, and the interval of the change is "
        "paired. A photograph with no known identity counts as a separate person."
    )
    method += lpips_note(min(params.lpips_images, len(faces)))
    if any(result.mirror_average for result in results):
        method += " Unlike in the paper, the network averages over a face and its mirror image."
    if params.prior_shift:
        method += f" In this section alone, the prior is shifted by {params.prior_shift} px."
    galleries = [
        ReportSection(
            f"The 3D prior, {result.scale}x",
            [
                "These are the first faces of the split, not a selection. The 3D face is estimated "
                "from the input alone, and the prior is that face rendered at the input's size.",
                ImageGrid(result.examples),
            ],
        )
        for result in results
    ]
    return Report(
        title="Face super-resolution",
        subtitle=f"{faces.manifest.label}, {count_of(len(faces), f'{params.split} face')}",
        verdict=verdict(cameras),
        summary=summary_table(cameras),
        sections=[
            *camera_sections,
            ReportSection(
                "The paper's protocol: clean reductions",
                [" ".join(verdicts), _table(results, ["psnr", "psnr_y", "ssim", "lpips"]), method],
            ),
            *galleries,
            ReportSection("Gain for each clean face", [_gains_chart(results)]),
            data_section(faces.manifest),
        ],
        sample_data=faces.manifest.is_sample,
    )


def write_plot_data(folder: Path, results: list[ScaleResult]) -> None:
    """Writes the percentiles of the gain in PSNR, for `dvc plots`."""
    lines = [",".join(["percentile", *(f"x{result.scale}" for result in results)])]
    for percentile in range(0, 101, 2):
        gains = (
            np.percentile(result.sam3d_psnr - result.bicubic_psnr, percentile) for result in results
        )
        lines.append(",".join(f"{value:.4g}" for value in (percentile, *gains)))
    (folder / "gains.csv").write_text("\n".join(lines) + "\n")


def _table(results: list[ScaleResult], metrics: list[str]) -> Table:
    rows = []
    for result in results:
        rows += [
            MetricRow(f"{result.scale}x bicubic", result.bicubic),
            MetricRow(f"{result.scale}x {result.network}", result.sam3d),
            MetricRow(f"{result.scale}x change", result.gains, signed=True),
        ]
    return metric_table("Method", rows, metrics)


def _gains_chart(results: list[ScaleResult]) -> Chart:
    figure, panels = new_axes(len(results))
    for panel, result in zip(panels, results, strict=True):
        gains = result.sam3d_psnr - result.bicubic_psnr
        panel.scatter(result.bicubic_psnr, gains, s=12, color=AFTER, alpha=0.6, linewidths=0)
        panel.axhline(0, color=BEFORE)
        panel.set(xlabel="Bicubic's PSNR, dB (lower is harder)", ylabel="Gain over bicubic, dB")
        panel.set_title(f"{result.scale}x, faces that improve: {(gains > 0).sum()} of {len(gains)}")
    return chart(figure, "Each face's gain in PSNR, against how well bicubic does on it")
