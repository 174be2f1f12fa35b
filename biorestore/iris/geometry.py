"""The square crop around an iris, and sampling between pixels."""

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.circles import Iris
from biorestore.images.pixels import Box, Pixels, resize

Floats = NDArray[np.float32]


def bilinear_sample(
    image: NDArray[np.generic],
    x: NDArray[np.floating],
    y: NDArray[np.floating],
    border: int = cv2.BORDER_REPLICATE,
) -> Floats:
    """Interpolates the image at the points (x, y). The result has the points' shape."""
    if x.shape != y.shape:
        x, y = np.broadcast_arrays(x, y)
    maps = [np.ascontiguousarray(axis, np.float32).reshape(-1, axis.shape[-1]) for axis in (x, y)]
    values = cv2.remap(
        np.asarray(image, np.float32), maps[0], maps[1], cv2.INTER_LINEAR, borderMode=border
    )
    return np.asarray(values, np.float32).reshape(x.shape)


def crop_box(iris: Iris, radii: float) -> Box:
    """The square around the iris, `radii` iris radii wide. It may reach past the frame's edges."""
    side = round(radii * iris.limbus.radius)
    left, top = (round(centre - (side - 1) / 2) for centre in (iris.limbus.x, iris.limbus.y))
    return Box(left, top, side, side)


def iris_in_crop(iris: Iris, radii: float, size: int) -> Iris:
    """The iris in the coordinates of its crop, resized to `size` pixels."""
    left, top, side, _ = crop_box(iris, radii)
    return iris.moved(-left, -top).scaled(size / side)


def crop_iris(frame: Pixels, iris: Iris, radii: float, size: int) -> tuple[Pixels, Iris]:
    """Returns the square around the iris at `size` pixels, and the iris in its coordinates."""
    left, top, side, _ = crop_box(iris, radii)
    rows, columns = np.arange(top, top + side), np.arange(left, left + side)
    inner_rows, inner_columns = (
        rows.clip(0, frame.shape[0] - 1),
        columns.clip(0, frame.shape[1] - 1),
    )
    window = frame.take(inner_rows, axis=0).take(inner_columns, axis=1)
    outside = (rows != inner_rows)[:, None] | (columns != inner_columns)
    if outside.any():
        # Blur what lies past the frame's edge. Mirroring would copy iris texture, and repeated
        # pixels would make stripes for the networks to learn.
        window = np.where(outside, cv2.blur(window, (side // 4 + 1,) * 2), window).astype(np.uint8)
    return resize(window, size), iris_in_crop(iris, radii, size)


def blank_outside(crop: Pixels, box: Box, frame: Pixels) -> Pixels:
    """The crop of `box`, with black in the rows and columns that lie past the frame's edges."""
    centres = (np.arange(len(crop)) + 0.5) * box.width / len(crop)
    rows, columns = (
        (start + centres >= 0) & (start + centres <= length)
        for start, length in zip((box.top, box.left), frame.shape[:2], strict=True)
    )
    return np.asarray(crop * np.outer(rows, columns), np.uint8)
