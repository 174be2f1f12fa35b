"""A run's record in plain files, of which MLflow gets a copy.

The folder holds `run.json`, `curves.csv` and `pictures/`. The stage writes them as it goes, and DVC
keeps them with its other outputs, so a result that was pulled or restored can be published.
"""

import csv
import io
import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from biorestore import atomic
from pipeline.core.errors import check_format_version

FORMAT_VERSION = 1
_AXES = ("step", "time")


@dataclass(frozen=True)
class Provenance:
    """What a run came from. `params` has the sections of its stage and of all before it."""

    params: dict[str, Any] = field(default_factory=dict)
    data_hashes: dict[str, str] = field(default_factory=dict)
    git: dict[str, str] = field(default_factory=dict)
    experiment: str = ""  # Its name under `dvc exp run`.
    study: str = ""  # The study that ran the experiment.
    version: str = ""  # biorestore's version. Outside a checkout, `git` doesn't identify the code.
    files: dict[str, str] = field(default_factory=dict)  # params.yaml, dvc.lock and data pointers.


@dataclass(frozen=True)
class Run:
    """`model` is the name under which `weights` are registered; `report` is a folder to attach."""

    stage: str
    fingerprint: str
    title: str
    provenance: Provenance
    device: str
    model: str = ""
    weights: str = ""
    report: str = ""
    started: float = field(default_factory=time.time)
    finished: float | None = None
    format: int = FORMAT_VERSION


@dataclass(frozen=True)
class Point:
    step: int
    name: str
    value: float
    time: float


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._run, self._curves = folder / "run.json", folder / "curves.csv"
        self._pictures = folder / "pictures"

    def begin(self, run: Run) -> None:
        self._write_rows([])
        self._write_run(run)

    def contents(self) -> dict[str, bytes]:
        """Every file by name, for a checkpoint that may be resumed on another machine."""
        return {
            path.name: path.read_bytes() for path in (*self.pictures(), self._curves, self._run)
        }

    def restore(self, contents: Mapping[str, bytes]) -> None:
        """Puts back a checkpoint's `contents`. The resumed run logs the later points again."""
        for name, data in contents.items():
            folder = self._pictures if name.endswith(".png") else self.folder
            atomic.write(folder / Path(name).name, data)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        rows = {row["step"]: row for row in self._rows()}
        row = rows.setdefault(str(step), {"step": str(step), "time": f"{time.time():.3f}"})
        row |= {name: f"{value:.6g}" for name, value in metrics.items()}
        self._write_rows(list(rows.values()))

    def log_picture(self, name: str, png: bytes) -> None:
        atomic.write(self._pictures / f"{name}.png", png)

    def finish(self) -> None:
        run = self.run()
        assert run is not None
        self._write_run(replace(run, finished=time.time()))

    def run(self) -> Run | None:
        if not self._run.exists():
            return None
        record = json.loads(self._run.read_bytes())
        check_format_version(self._run, record["format"], FORMAT_VERSION)
        return Run(**record | {"provenance": Provenance(**record["provenance"])})

    def points(self) -> list[Point]:
        return [
            Point(int(row["step"]), name, float(value), float(row["time"]))
            for row in self._rows()
            for name, value in row.items()
            if value and name not in _AXES
        ]

    def pictures(self) -> list[Path]:
        return sorted(self._pictures.glob("*.png"))

    def _write_run(self, run: Run) -> None:
        atomic.write(self._run, json.dumps(asdict(run), indent=2).encode())

    def _rows(self) -> list[dict[str, str]]:
        return list(csv.DictReader(self._curves.read_text().splitlines()))

    def _write_rows(self, rows: list[dict[str, str]]) -> None:
        text = io.StringIO()
        columns = dict.fromkeys([*_AXES, *(name for row in rows for name in row)])
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        atomic.write(self._curves, text.getvalue().encode())
