"""An evaluation's report: a self-contained HTML page and a text summary."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from biorestore.images.pixels import Pixels, to_png
from pipeline.data.manifest import Manifest
from pipeline.data.splits import SPLITS
from pipeline.metrics.bootstrap import Estimate
from pipeline.metrics.results import SUMMARY
from pipeline.metrics.tables import Table

# Okabe and Ito's colours, which colour-blind readers can tell apart.
REFERENCE, BEFORE, AFTER = "#555555", "#D55E00", "#0072B2"
EXAMPLES_PER_REASON = 3


@dataclass(frozen=True)
class Chart:
    png: bytes
    description: str


@dataclass(frozen=True)
class ImageGrid:
    """Labelled rows of images, with one caption per column."""

    rows: Mapping[str, list[Pixels]]
    captions: Sequence[str] = ()


Block = str | Table | Chart | ImageGrid


@dataclass(frozen=True)
class ReportSection:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    verdict: str
    summary: Table
    sections: Sequence[ReportSection]
    sample_data: bool

    def write(self, folder: Path) -> None:
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
        )
        templates.filters.update(kind=lambda block: type(block).__name__, png=to_png, uri=_data_uri)
        page = templates.get_template("report.html").render(report=self)
        (folder / "index.html").write_text(page, encoding="utf-8")
        lines = [f"{self.title}: {self.subtitle}", self.summary.as_text(), self.verdict]
        lines.append(f"Report: {(folder / 'index.html').as_posix()}")
        (folder / SUMMARY).write_text("\n".join(lines) + "\n\n", encoding="utf-8")


def new_axes(columns: int, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10.5, height), layout="constrained")
    axes = list(figure.subplots(1, columns, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#e6e6e6")
        panel.set_axisbelow(True)
    return figure, axes


def chart(figure: Figure, description: str) -> Chart:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return Chart(buffer.getvalue(), description)


def data_section(manifest: Manifest) -> ReportSection:
    """Counts the images in each split, and the files that were left out for each reason."""
    splits = [
        [split, f"{len(rows):,}", f"{len({row.person for row in rows}):,}"]
        for split in SPLITS
        for rows in [manifest.kept(split)]
    ]
    reasons = []
    for reason, count in manifest.reasons():
        examples = [row.source for row in manifest.rows if row.reason == reason]
        reasons.append([reason, f"{count:,}", ", ".join(examples[:EXAMPLES_PER_REASON])])
    return ReportSection(
        "Data",
        [
            f"{len(manifest.kept()):,} of {len(manifest.rows):,} files were kept. "
            "The manifest has a row for every file.",
            Table(["Split", "Images", "People"], splits),
            *(
                [Table(["Left out because", "Files", "Examples"], reasons, numeric=False)]
                if reasons
                else []
            ),
        ],
    )


def verdict_on(gain: Estimate) -> str:
    """The words that compare a method with its baseline, given the interval of its gain."""
    low, high = gain.interval
    return "better than" if low > 0 else "worse than" if high < 0 else "not clearly better than"


def lpips_note(images: int) -> str:
    """A sentence to append to a paragraph, or an empty string if LPIPS wasn't measured."""
    scope = "image" if images == 1 else f"{images:,} images"
    return f" LPIPS is measured on the first {scope}, and lower is better." if images else ""


def _data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
