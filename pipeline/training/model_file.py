"""A weights file in use, with the name, hash and warning that outputs record."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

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

    @cached_property
    def metadata(self) -> WeightsMetadata:
        return read_metadata(self.file)

    @cached_property
    def sha256(self) -> str:
        with self.file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def warning(self) -> str:
        if self.metadata.sample_data:
            # Only a model that deconvolves has been seen to carry over to real images.
            deconvolves = self.metadata.config.get("deconvolution")
            return DRAWN_EYES_WARNING if deconvolves else SAMPLE_WARNING
        return PARTLY_SAMPLE_WARNING if self.metadata.partly_sample_data else ""
