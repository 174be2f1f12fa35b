"""From five landmarks to the square of a photograph that becomes the aligned face."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.images.pixels import Box, Pixels, resize

Points = NDArray[np.float64]
FACE_SIZE = 128
# In CelebA's window, as shares of its side.
_EYE_TO_EYE, _EYES_TO_MOUTH, _EYES_FROM_TOP = 0.27, 0.29, 0.515


@dataclass(frozen=True)
class Window:
    """A square about (x, y), turned clockwise by `angle` radians."""

    x: float
    y: float
    side: int
    angle: float = 0

    def _axes(self) -> Points:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cos, -sin], [sin, cos]])

    def _placement(self) -> Points:
        """The affine map from the square's pixels to the picture's."""
        first_pixel = np.array([self.x, self.y]) + self._axes() @ np.full(2, (1 - self.side) / 2)
        return np.column_stack([self._axes(), first_pixel - 0.5])

    def cut(self, picture: Pixels, size: int = FACE_SIZE) -> Pixels:
        # Cut at the picture's own scale, so that only Pillow's bicubic changes the size.
        square = cv2.warpAffine(
            picture,
            self._placement(),
            (self.side, self.side),
            flags=cv2.WARP_INVERSE_MAP | (cv2.INTER_LANCZOS4 if self.angle else cv2.INTER_NEAREST),
            borderMode=cv2.BORDER_REPLICATE,
        )
        return resize(np.asarray(square, np.uint8), size)

    def bounds(self, margin: float) -> Box:
        """The upright box round it, grown on each side by a share of its own."""
        reach = self.side * (np.abs(self._axes()[0]).sum() / 2 + margin)
        left, top = math.floor(self.x - reach), math.floor(self.y - reach)
        return Box(left, top, math.ceil(self.x + reach) - left, math.ceil(self.y + reach) - top)

    def put_back(self, square: Pixels, box: Box) -> Pixels:
        """Undoes `cut` for a square of `side` pixels: the picture's box, black around it."""
        placement = self._placement() - [[0, 0, box.left], [0, 0, box.top]]
        return np.asarray(cv2.warpAffine(square, placement, (box.width, box.height)), np.uint8)

    def within(self, points: Points) -> Points:
        """Points of the picture as pixels of the aligned face."""
        return np.asarray(
            ((points - [self.x, self.y]) @ self._axes() / self.side + 0.5) * FACE_SIZE
        )


CELEBA_WINDOW = Window(x=89, y=109, side=142)  # The authors' x 18..160 and y 38..180.


def window_for(landmarks: Points, height: int, width: int) -> Window:
    """Frames the face as CelebA does, or as nearly as the photograph's edges allow.

    It never pads: invented pixels are easy to restore, and would flatter every score.
    """
    eyes, mouth = landmarks[:2].mean(axis=0), landmarks[3:].mean(axis=0)
    across, down = landmarks[1] - landmarks[0], mouth - eyes
    side = round(max(math.hypot(*across) / _EYE_TO_EYE, math.hypot(*down) / _EYES_TO_MOUTH, 1))
    angle = math.atan2(across[1] - down[0], across[0] + down[1])
    x, y = eyes + (0.5 - _EYES_FROM_TOP) * side * np.array([-math.sin(angle), math.cos(angle)])
    reach = side / 2 * (abs(math.cos(angle)) + abs(math.sin(angle)))
    if reach <= x <= width - reach and reach <= y <= height - reach:
        return Window(float(x), float(y), side, angle)
    side = min(side, height, width)
    left = min(max(round(x - side / 2), 0), width - side)
    top = min(max(round(y - side / 2), 0), height - side)
    return Window(left + side / 2, top + side / 2, side)


def mirror_landmarks(landmarks: Points, width: int) -> Points:
    return np.asarray(landmarks[[1, 0, 2, 4, 3]] * [-1, 1] + [width, 0])
