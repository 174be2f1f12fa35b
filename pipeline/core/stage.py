"""What a stage's module is given when it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pipeline.core import paths
from pipeline.core.journal import Journal, Provenance, Run
from pipeline.core.params import ParamsSection

S = TypeVar("S", bound=ParamsSection)


@dataclass(frozen=True)
class Stage:
    """A stage as DVC sees it.

    `sections` holds only what dvc.yaml declares, so a stage can't come to depend on a parameter
    whose change DVC would miss. `fingerprint` changes whenever parameters, data or code do.
    """

    name: str
    sections: Mapping[str, Any]
    fingerprint: str
    provenance: Provenance = field(default_factory=Provenance)
    hashes: Mapping[str, str] = field(default_factory=dict)  # Of its data and code, by path.

    def params(self, kind: type[S]) -> S:
        return kind.parse(self.sections)

    @property
    def variant(self) -> str:
        """`4` for `face_train@4`."""
        return self.name.partition("@")[2]

    @property
    def folder(self) -> Path:
        """Other parameters, data or code have another fingerprint, and never resume from here."""
        return paths.checkpoints(self.name) / self.fingerprint

    def checkpoint(self, step: int) -> Path:
        return self.folder / f"{step}.pt"

    @property
    def saved_step(self) -> int:
        """Of the newest checkpoint, or 0."""
        return max((int(path.stem) for path in self.folder.glob("*.pt")), default=0)

    @property
    def journal(self) -> Journal:
        """Kept beside the checkpoint while the stage runs, and copied to `runs/` when it ends."""
        return Journal(self.folder / "journal")

    def begin_run(self, title: str, device: str, model: str = "", report: str = "") -> Journal:
        weights = paths.weights(self.name).as_posix() if model else ""
        run = Run(
            self.name, self.fingerprint, title, self.provenance, device, model, weights, report
        )
        self.journal.begin(run)
        return self.journal
