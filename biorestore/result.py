"""The result of restoring one image."""

from dataclasses import dataclass, field
from enum import StrEnum
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from biorestore import atomic
from biorestore.circles import Iris
from biorestore.errors import UserError
from biorestore.images.pixels import Box, ImageData, Pixels
from biorestore.images.record import Record, recorded_input, restored_png


class Status(StrEnum):
    RESTORED = "restored"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    ERROR = "error"


@dataclass(frozen=True, eq=False)
class Result:
    """What restoring gave. It has an `image` unless it is a refusal or an error.

    `reason` explains every status but `restored`. `details` are the restorer's measurements, under
    the names in its module's `COLUMNS`. `iris` and `face_boxes` are in pixels of the upright input.
    """

    status: Status
    reason: str = ""
    output: ImageData | None = field(default=None, repr=False)  # `image`, with its colour profile.
    details: dict[str, float] = field(default_factory=dict)
    iris: Iris | None = None
    face_boxes: list[Box] = field(default_factory=list)  # Of every face that was found.
    record: Record | None = None

    @classmethod
    def refusal(cls, reason: str, **details: float) -> Self:
        return cls(Status.REFUSED, reason, details=details)

    @property
    def image(self) -> Pixels | None:
        """The output as uint8: grey or RGB as the input was, and with its alpha channel last."""
        if self.output is None or self.output.alpha is None:
            return self.output.pixels if self.output else None
        return np.dstack([self.output.pixels, self.output.alpha])

    def to_png(self) -> bytes:
        """The file that `biorestore restore` writes, with the record that marks it as restored."""
        if self.output is None or self.record is None:
            raise UserError(f"There is no image, since the status is {self.status}: {self.reason}")
        return restored_png(self.output, self.record)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes `to_png` to a file. It replaces an earlier output, but never any other image."""
        if (path := Path(path)).suffix.lower() != ".png":
            raise UserError(f"Only a PNG holds the record of restoring: end {path} in .png.")
        if path.exists() and path.stat().st_size and recorded_input(path) is None:
            raise UserError(f"{path} wasn't written by biorestore, so it stays: name another file.")
        png = self.to_png()
        with atomic.writing(path, fsync=False) as file:
            file.write(png)
