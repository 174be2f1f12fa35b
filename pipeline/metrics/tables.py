"""How each metric is headed and rounded, and tables of metrics with their intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.metrics.bootstrap import Estimate


@dataclass(frozen=True)
class MetricFormat:
    """A value is multiplied by `factor` before it is shown."""

    heading: str
    decimals: int
    factor: float = 1
    lower_is_better: bool = False

    def text(self, estimate: Estimate, signed: bool = False) -> str:
        return estimate.text(f"{'+' if signed else ''}.{self.decimals}f", self.factor)


# The keys are those in metrics.json.
METRICS = {
    "eer": MetricFormat("EER, %", 2, 100, lower_is_better=True),
    "auc": MetricFormat("AUC", 4),
    "tar_at_far_0_001": MetricFormat("TAR at FAR 0.001, %", 1, 100),
    "tar_at_far_0_01": MetricFormat("TAR at FAR 0.01, %", 1, 100),
    "tar_at_far_0_1": MetricFormat("TAR at FAR 0.1, %", 1, 100),
    "d_prime": MetricFormat("d'", 2),
    "tar_at_threshold": MetricFormat("True accepts, %", 1, 100),
    "frr_at_threshold": MetricFormat("False rejects, %", 1, 100, lower_is_better=True),
    "far_at_threshold": MetricFormat("False accepts, %", 3, 100, lower_is_better=True),
    "psnr": MetricFormat("PSNR, dB", 2),
    "psnr_y": MetricFormat("PSNR on Y, dB", 2),
    "clean_gain": MetricFormat("Gain on clean faces, dB", 2),
    "camera_gain": MetricFormat("Gain on cameras' faces, dB", 2),
    "worse": MetricFormat("Worse than bicubic, %", 1, 100, lower_is_better=True),
    "refused": MetricFormat("Refused, %", 1, 100, lower_is_better=True),
    "rank_1": MetricFormat("Rank-1, %", 1, 100),
    "failed": MetricFormat("Unreadable, %", 1, 100, lower_is_better=True),
    "distance": MetricFormat("Distance to own person", 3, lower_is_better=True),
    "mutual_distance": MetricFormat("To other probes", 3),
    "training_distance": MetricFormat("To training people", 3),
    "ssim": MetricFormat("SSIM", 4),
    "lpips": MetricFormat("LPIPS", 4, lower_is_better=True),
    "niqe": MetricFormat("NIQE", 2, lower_is_better=True),
    "piqe": MetricFormat("PIQE", 2, lower_is_better=True),
}


@dataclass(frozen=True)
class MetricRow:
    """`signed` marks a row that holds the differences between two other rows."""

    label: str
    estimates: Mapping[str, Estimate]
    signed: bool = False


@dataclass(frozen=True)
class Table:
    """`failing` holds the indices of the rows to highlight as failures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: bool = True
    failing: Sequence[int] = ()

    def as_text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def metric_table(heading: str, rows: Sequence[MetricRow], metrics: Sequence[str]) -> Table:
    """`heading` names the first column. Columns and rows that would be empty are left out."""
    present = [name for name in metrics if any(name in row.estimates for row in rows)]

    def cell(row: MetricRow, name: str) -> str:
        return METRICS[name].text(row.estimates[name], row.signed) if name in row.estimates else ""

    cells = [[row.label, *(cell(row, name) for name in present)] for row in rows]
    header = [heading, *(METRICS[name].heading for name in present)]
    return Table(header, [line for line in cells if any(line[1:])])
