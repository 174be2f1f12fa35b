"""What became of one image."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from pipeline.data.images import Pixels, resize
from pipeline.data.pictures import MAX_PIXELS, Picture


class Status(StrEnum):
    RESTORED = "restored"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    ERROR = "error"


@dataclass(frozen=True)
class Outcome:
    """`details` are the branch's own columns of results.csv."""

    status: Status
    reason: str = ""
    picture: Picture | None = None
    details: dict[str, float] = field(default_factory=dict)

    @classmethod
    def refusal(cls, reason: str, **details: float) -> Self:
        return cls(Status.REFUSED, reason, details=details)


def affordable_factor(picture: Picture, wanted: int) -> int:
    """An output is never larger than an input may be."""
    height, width = picture.pixels.shape[:2]
    return min(wanted, math.isqrt(MAX_PIXELS // (height * width)))


def enlarged(picture: Picture, factor: int) -> Picture:
    """A bicubic copy, into which restored parts are then blended."""

    def larger(plane: Pixels) -> Pixels:
        return resize(plane, factor * plane.shape[1], factor * plane.shape[0])

    alpha = None if picture.alpha is None else larger(picture.alpha)
    return replace(picture, pixels=larger(picture.pixels), alpha=alpha)
