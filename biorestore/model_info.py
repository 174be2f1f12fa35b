"""The facts about a model that its results record."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelInfo:
    """What a model says of itself. `sha256` is the hash of its weights file."""

    branch: Literal["iris", "face"]
    name: str
    sha256: str
    warning: str = ""
    scale: int | None = None  # For faces.
    threshold: float | None = None  # For irises, if one was set on real validation eyes.
