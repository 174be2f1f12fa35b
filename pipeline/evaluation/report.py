"""A report: one self-contained page, a text summary, and the figures as JSON."""

import base64
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.data.images import Pixels, to_png
from pipeline.data.manifest import Manifest
from pipeline.data.splits import SPLITS
from pipeline.evaluation.intervals import Estimate

# Okabe and Ito's colours, which colour-blind readers can tell apart.
REFERENCE, BEFORE, AFTER = "#555555", "#D55E00", "#0072B2"
EXAMPLES_PER_REASON = 3
DRAWS = "draws.npz"
Results = Mapping[str, "Estimate | float | Results"]


@dataclass(frozen=True)
class Table:
    """`failing` has the indices of the rows that stand out as failures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: bool = True
    failing: Sequence[int] = ()

    def as_text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


@dataclass(frozen=True)
class Chart:
    png: bytes
    description: str


@dataclass(frozen=True)
class Gallery:
    """Labelled rows of pictures, under one caption a column."""

    rows: Mapping[str, Sequence[Pixels]]
    captions: Sequence[str] = ()


Block = str | Table | Chart | Gallery


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    verdict: str
    summary: Table
    sections: Sequence[Section]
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
        (folder / "summary.txt").write_text("\n".join(lines) + "\n\n", encoding="utf-8")


def write_results(folder: Path, results: Results) -> dict[str, float]:
    """Writes the figures, their intervals and their draws, and returns the first by `arm/name`."""
    folder.mkdir(parents=True, exist_ok=True)

    def values(tree: Results) -> dict[str, object]:
        return {k: values(v) if isinstance(v, Mapping) else _figure(v) for k, v in tree.items()}

    leaves = dict(_leaves(results))
    estimates = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Estimate)}
    intervals = {name: [round(x, 6) for x in leaf.interval] for name, leaf in estimates.items()}
    draws: dict[str, Any] = {name: leaf.draws for name, leaf in estimates.items()}
    np.savez(folder / DRAWS, **draws)
    for name, contents in (("metrics.json", values(results)), ("intervals.json", intervals)):
        (folder / name).write_text(json.dumps(contents, indent=2) + "\n")
    return {name: _figure(leaf) for name, leaf in leaves.items()}


def read_estimates(folder: Path) -> dict[str, Estimate]:
    """Two evaluations of the same people drew them alike, so their figures subtract in pairs."""
    with np.load(folder / DRAWS) as draws:
        return {name: Estimate(values) for name, values in draws.items()}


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


def data_section(manifest: Manifest) -> Section:
    splits = [
        [split, f"{len(rows):,}", f"{len({row.person for row in rows}):,}"]
        for split in SPLITS
        for rows in [manifest.kept(split)]
    ]
    reasons = []
    for reason, count in manifest.reasons():
        examples = [row.source for row in manifest.rows if row.reason == reason]
        reasons.append([reason, f"{count:,}", ", ".join(examples[:EXAMPLES_PER_REASON])])
    return Section(
        "Data, and what was left out",
        [
            f"{len(manifest.kept()):,} of {len(manifest.rows):,} files were kept. "
            "The manifest has a row for each.",
            Table(["Split", "Images", "People"], splits),
            *([Table(["Left out because", "Files", "Such as"], reasons, False)] if reasons else []),
        ],
    )


def verdict_on(gain: Estimate) -> str:
    low, high = gain.interval
    return "better than" if low > 0 else "worse than" if high < 0 else "not clearly better than"


def _leaves(tree: Results, prefix: str = "") -> Iterator[tuple[str, Estimate | float]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _figure(leaf: Estimate | float) -> float:
    return round(leaf.value if isinstance(leaf, Estimate) else leaf, 6)


def _data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
