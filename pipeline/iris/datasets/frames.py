"""The whole frames that shards hold beside their crops."""

from dataclasses import astuple

import numpy as np

from biorestore.circles import Circle, Iris
from biorestore.images.pixels import Pixels, to_png
from biorestore.iris.geometry import crop_box, iris_in_crop
from pipeline.data.shards import Fields, Shards, to_npy

_FRAME, _CIRCLES = "frame.png", "circles.npy"
_WIDEST = 8  # In iris radii. That holds a close-up's whole frame, and never a person's other eye.


def frame_fields(frame: Pixels, iris: Iris) -> Fields:
    box = crop_box(iris, _WIDEST).clipped_to(frame)
    circles = np.array(astuple(iris.moved(-box.left, -box.top)), np.float32)
    return {_FRAME: to_png(frame[box.slices]), _CIRCLES: to_npy(circles)}


def has_frames(shards: Shards) -> bool:
    return shards.has(_FRAME)


def read_frame(shards: Shards, index: int, window_radii: float) -> tuple[Pixels, Iris]:
    """A sample's frame and its iris. Shards from version 0.1.0 have none, so the crop stands in."""
    if not has_frames(shards):
        crop, iris = shards.image(index), Iris.from_numbers(shards.rows[index].geometry)
        return crop, iris_in_crop(iris, window_radii, len(crop))
    pupil, limbus = shards.array(index, _CIRCLES).tolist()
    return shards.image(index, _FRAME), Iris(Circle(*pupil), Circle(*limbus))
