"""A run's own record, in plain files. It is the truth, of which MLflow gets a copy.

The folder holds `run.json`, `curves.csv` and `pictures/`. The stage writes them as it goes, and
DVC keeps them with its other outputs, so a result that was pulled or restored can be published.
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
from pipeline.core.errors import UserError

FORMAT_VERSION = 1
_AXES = ("step", "time")


@dataclass(frozen=True)
class Provenance:
    """What a run came from. `params` has the sections of its stage and of all before it."""

    params: dict[str, Any] = field(default_factory=dict)
    data_hashes: dict[str, str] = field(default_factory=dict)
    git: dict[str, str] = field(default_factory=dict)
    experiment: str = ""  # Its name under `dvc exp run`.
    study: str = ""  # That ran the experiment.
    version: str = ""  # Of biorestore. Outside a checkout, `git` says nothing of the code.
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
        atomic.write(self._run, json.dumps(asdict(run), indent=2).encode())

    def contents(self) -> dict[str, bytes]:
        """For a checkpoint, which may be resumed on another machine."""
        return {
            path.name: path.read_bytes() for path in (*self.pictures(), self._curves, self._run)
        }

    def restore(self, contents: Mapping[str, bytes]) -> None:
        """It loses the points after the checkpoint, which a resumed run is about to log again."""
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
        atomic.write(
            self._run, json.dumps(asdict(replace(run, finished=time.time())), indent=2).encode()
        )

    def run(self) -> Run | None:
        if not self._run.exists():
            return None
        record = json.loads(self._run.read_bytes())
        if record["format"] > FORMAT_VERSION:
            raise UserError(f"{self._run} was written by a later biorestore: upgrade to read it.")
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

    def _rows(self) -> list[dict[str, str]]:
        return list(csv.DictReader(self._curves.read_text().splitlines()))

    def _write_rows(self, rows: list[dict[str, str]]) -> None:
        text = io.StringIO()
        columns = dict.fromkeys([*_AXES, *(name for row in rows for name in row)])
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        atomic.write(self._curves, text.getvalue().encode())
