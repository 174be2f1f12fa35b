"""The result of restoring one image."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from biorestore.images.pixels import Box, ImageData


class Status(StrEnum):
    RESTORED = "restored"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    ERROR = "error"


@dataclass(frozen=True)
class Result:
    """What a restorer returns. It has an `image` unless it is a refusal or an error.

    `reason` explains every status but `restored`. `details` are the restorer's measurements, under
    the names in its module's `COLUMNS`.
    """

    status: Status
    reason: str = ""
    image: ImageData | None = None
    details: dict[str, float] = field(default_factory=dict)
    face_boxes: list[Box] = field(default_factory=list)  # Of every face found, in the input.

    @classmethod
    def refusal(cls, reason: str, **details: float) -> Self:
        return cls(Status.REFUSED, reason, details=details)
