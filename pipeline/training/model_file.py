"""A weights file in use, with the name, hash and warning that outputs record."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from biorestore.model_info import ModelInfo
from pipeline.core.errors import UserError
from pipeline.training.weights import WeightsMetadata, read_metadata

SAMPLE_WARNING = (
    "This model was trained on biorestore's drawn sample data. It shows that the pipeline works, "
    "and is not fit for images of real people."
)
DRAWN_EYES_WARNING = (
    "This model has seen only biorestore's drawn sample data. With the demo's recipe, such a model "
    "improved the recognition of real eyes under simulated blur. Measure it on your own images "
    "with `biorestore trial iris`."
)
PARTLY_SAMPLE_WARNING = (
    "This model learnt from biorestore's drawn sample data as well as from real images. Measure it "
    "on real eyes before you rely on it."
)


@dataclass(frozen=True)
class ModelFile:
    """`name` is the file's name without its folder, or the name of a registered version."""

    file: Path
    name: str
    fetch_export: Callable[[], Path] | None = None  # A registered version's ONNX file.

    @cached_property
    def metadata(self) -> WeightsMetadata:
        return read_metadata(self.file)

    @cached_property
    def sha256(self) -> str:
        with self.file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def info(self) -> ModelInfo:
        if sam3d := self.metadata.config.get("sam3d"):
            return ModelInfo("face", self.name, self.sha256, self.warning, sam3d["scale"])
        threshold = self.metadata.calibration.threshold if self.metadata.calibration else None
        return ModelInfo("iris", self.name, self.sha256, self.warning, threshold=threshold)

    def require_limits(self) -> None:
        """An iris model can restore frames only if it has quality limits."""
        if self.info.branch == "iris" and not self.metadata.limits:
            raise UserError(
                f"{self.name} has no quality limits: give iris_adapt.safetensors, "
                "which `dvc repro iris_adapt` makes from it."
            )

    @property
    def warning(self) -> str:
        if self.metadata.sample_data:
            # Only a model that deconvolves has been seen to carry over to real images.
            deconvolves = self.metadata.config.get("deconvolution")
            return DRAWN_EYES_WARNING if deconvolves else SAMPLE_WARNING
        return PARTLY_SAMPLE_WARNING if self.metadata.partly_sample_data else ""
