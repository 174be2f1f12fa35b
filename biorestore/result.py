"""What became of one image."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from biorestore.images.pixels import ImageData


class Status(StrEnum):
    RESTORED = "restored"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    ERROR = "error"


@dataclass(frozen=True)
class Result:
    """`details` are the branch's own columns of results.csv."""

    status: Status
    reason: str = ""
    image: ImageData | None = None
    details: dict[str, float] = field(default_factory=dict)

    @classmethod
    def refusal(cls, reason: str, **details: float) -> Self:
        return cls(Status.REFUSED, reason, details=details)
