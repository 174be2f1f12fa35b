"""What became of one image."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

import numpy as np
from scipy.ndimage import distance_transform_edt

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


def without_hidden_colour(picture: Picture) -> Picture:
    """Each transparent pixel takes the nearest visible one's colour, since filters spread it."""
    if picture.alpha is None or picture.alpha.all() or not picture.alpha.any():
        return picture
    nearest = distance_transform_edt(
        picture.alpha == 0, return_distances=False, return_indices=True
    )
    return replace(picture, pixels=picture.pixels[tuple(nearest)])


def enlarged(picture: Picture, factor: int) -> Picture:
    """A bicubic copy, into which restored parts are then blended."""

    def larger(plane: Pixels) -> Pixels:
        return resize(plane, factor * plane.shape[1], factor * plane.shape[0])

    pixels = larger(picture.pixels)
    if picture.alpha is None:
        return replace(picture, pixels=pixels)
    # Hidden pixels stay: matchers ignore alpha, and a mask may hide the pupil that they look for.
    alpha, visible = larger(picture.alpha), larger(without_hidden_colour(picture).pixels)
    np.copyto(np.atleast_3d(pixels), np.atleast_3d(visible), where=alpha[..., None] > 0)
    return replace(picture, pixels=pixels, alpha=alpha)
