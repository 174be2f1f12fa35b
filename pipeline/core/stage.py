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
    hashes: Mapping[str, str] = field(default_factory=dict)  # Its data and code, by path.

    def params(self, kind: type[S]) -> S:
        return kind.parse(self.sections)

    @property
    def variant(self) -> str:
        """The part of the name after the `@`: `4` for `face_train@4`."""
        return self.name.partition("@")[2]

    @property
    def folder(self) -> Path:
        """The checkpoint folder. It is named by the fingerprint, so a changed stage starts anew."""
        return paths.checkpoints(self.name) / self.fingerprint

    def checkpoint(self, step: int) -> Path:
        return self.folder / f"{step}.pt"

    @property
    def saved_step(self) -> int:
        """The step of the newest checkpoint, or 0 if there is none."""
        return max((int(path.stem) for path in self.folder.glob("*.pt")), default=0)

    @property
    def journal(self) -> Journal:
        """The journal lies beside the checkpoint, and is copied to `runs/` when the stage ends."""
        return Journal(self.folder / "journal")

    def begin_run(self, title: str, device: str, model: str = "", report: str = "") -> Journal:
        weights = paths.weights(self.name).as_posix() if model else ""
        run = Run(
            self.name, self.fingerprint, title, self.provenance, device, model, weights, report
        )
        self.journal.begin(run)
        return self.journal
