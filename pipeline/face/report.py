"""What the face report says."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from biorestore.images.pixels import Pixels
from pipeline.data.shards import Shards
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
    bicubic_psnr: Values  # Face by face.
    sam3d_psnr: Values
    pictures: dict[str, list[Pixels]]

    @property
    def gains(self) -> dict[str, Estimate]:
        return {name: self.sam3d[name] - self.bicubic[name] for name in self.sam3d}


def build_report(results: list[ScaleResult], faces: Shards, params: FaceEvaluateParams) -> Report:
    verdicts = [
        f"At {result.scale}x, {result.network} is {verdict_on(gain)} bicubic: "
        f"{gain.text('+.2f', unit=' dB')}."
        for result in results
        for gain in [result.gains["psnr"]]
    ]
    lpips = (
        f" LPIPS, where lower is better, is over the first {min(params.lpips_images, len(faces))}."
    )
    mirrored = " Each result is the mean for a face and its mirror image, unlike the paper's."
    method = (
        "Means over 128 px faces, with no border cut. PSNR is on RGB, as in the paper; later "
        f"papers use Y. Brackets hold 95% intervals from {params.resamples:,} resamples of people; "
        "the change is paired."
        " A photograph of no known person counts as a person of its own."
        + (lpips if params.lpips_images else "")
        + (mirrored if any(result.mirror_average for result in results) else "")
    )
    galleries = [
        ReportSection(
            f"Before and after, {result.scale}x",
            [
                "The first faces by key, not chosen. The 3D face is read from the input alone; "
                "the prior is that face at the input's size.",
                ImageGrid(result.pictures),
            ],
        )
        for result in results
    ]
    return Report(
        title="Face super-resolution",
        subtitle=f"{faces.manifest.label}, {len(faces)} {params.split} faces"
        + (f", with the prior shifted by {params.prior_shift} px" if params.prior_shift else ""),
        verdict=" ".join(verdicts),
        summary=_table(results, ["psnr", "ssim"]),
        sections=[
            ReportSection(
                "Fidelity", [_table(results, ["psnr", "psnr_y", "ssim", "lpips"]), method]
            ),
            *galleries,
            ReportSection("Face by face", [_gains_chart(results)]),
            data_section(faces.manifest),
        ],
        sample_data=faces.manifest.is_sample,
    )


def write_plot_data(folder: Path, results: list[ScaleResult]) -> None:
    """Percentiles of the gain in PSNR, for `dvc plots`."""
    lines = [",".join(["percentile", *(f"x{result.scale}" for result in results)])]
    for percentile in range(0, 101, 2):
        gains = (np.percentile(r.sam3d_psnr - r.bicubic_psnr, percentile) for r in results)
        lines.append(",".join(f"{value:.4g}" for value in (percentile, *gains)))
    (folder / "gains.csv").write_text("\n".join(lines) + "\n")


def _table(results: list[ScaleResult], wanted: list[str]) -> Table:
    rows = []
    for result in results:
        rows += [
            MetricRow(f"{result.scale}x bicubic", result.bicubic),
            MetricRow(f"{result.scale}x {result.network}", result.sam3d),
            MetricRow(f"{result.scale}x change", result.gains, signed=True),
        ]
    return metric_table("Method", rows, wanted)


def _gains_chart(results: list[ScaleResult]) -> Chart:
    figure, panels = new_axes(len(results))
    for panel, result in zip(panels, results, strict=True):
        gains = result.sam3d_psnr - result.bicubic_psnr
        panel.scatter(result.bicubic_psnr, gains, s=12, color=AFTER, alpha=0.6, linewidths=0)
        panel.axhline(0, color=BEFORE)
        panel.set(xlabel="Bicubic's PSNR, dB (lower is harder)", ylabel="Gain over bicubic, dB")
        panel.set_title(f"{result.scale}x: {(gains > 0).sum()} of {len(gains)} faces improve")
    return chart(figure, "Each face's gain in PSNR, against how well bicubic does on it")
