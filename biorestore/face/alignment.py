"""Face alignment: from five landmarks to the square of a photograph that frames the face."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.images.pixels import Box, Pixels, resize

Points = NDArray[np.float64]
FACE_SIZE = 128
MIN_SIDE = 12  # The smallest window, in pixels, that is trained on and restored.
# The face's proportions in CelebA's window, as shares of the window's side.
_EYE_TO_EYE, _EYES_TO_MOUTH, _EYES_FROM_TOP = 0.27, 0.29, 0.515
_CELEBA_LANDMARKS = np.array(
    [[0.365, 0.515], [0.635, 0.515], [0.5, 0.68], [0.385, 0.805], [0.615, 0.805]]
)


@dataclass(frozen=True)
class Window:
    """A square centred on (x, y), and rotated clockwise by `angle` radians."""

    x: float
    y: float
    side: int
    angle: float = 0

    @property
    def quarter_turns(self) -> int:
        """How many turns of `np.rot90` bring the face nearest to upright."""
        return round(self.angle / (math.pi / 2))

    def _rotation(self) -> Points:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cos, -sin], [sin, cos]])

    def _affine_map(self) -> Points:
        """The affine map from the square's pixels to the image's."""
        first_pixel = np.array([self.x, self.y]) + self._rotation() @ np.full(
            2, (1 - self.side) / 2
        )
        return np.column_stack([self._rotation(), first_pixel - 0.5])

    def crop(self, image: Pixels, size: int = FACE_SIZE) -> Pixels:
        """Cuts the square out of the image, upright, and resizes it to `size` pixels."""
        # Cut at the image's own scale, so that only Pillow's bicubic filter changes the size.
        square = cv2.warpAffine(
            image,
            self._affine_map(),
            (self.side, self.side),
            flags=cv2.WARP_INVERSE_MAP | (cv2.INTER_LANCZOS4 if self.angle else cv2.INTER_NEAREST),
            borderMode=cv2.BORDER_REPLICATE,
        )
        return resize(np.asarray(square, np.uint8), size)

    def bounds(self, margin: float) -> Box:
        """The upright bounding box, grown on each side by `margin` times the square's side."""
        half_extent = self.side * (np.abs(self._rotation()[0]).sum() / 2 + margin)
        left, top = math.floor(self.x - half_extent), math.floor(self.y - half_extent)
        return Box(
            left, top, math.ceil(self.x + half_extent) - left, math.ceil(self.y + half_extent) - top
        )

    def put_back(self, square: Pixels, box: Box) -> Pixels:
        """Undoes `crop` for a square of `side` pixels. The rest of the image's `box` is black."""
        affine_map = self._affine_map() - [[0, 0, box.left], [0, 0, box.top]]
        return np.asarray(cv2.warpAffine(square, affine_map, (box.width, box.height)), np.uint8)

    def to_aligned(self, points: Points) -> Points:
        """Maps points of the image to pixels of the aligned face."""
        return np.asarray(
            ((points - [self.x, self.y]) @ self._rotation() / self.side + 0.5) * FACE_SIZE
        )


CELEBA_WINDOW = Window(x=89, y=109, side=142)  # The authors' x 18..160 and y 38..180.


def head_side(landmarks: Points) -> int:
    """The side of the face's window, if the photograph had room for all of it."""
    eye_to_eye = math.dist(landmarks[0], landmarks[1])
    eyes_to_mouth = math.dist(landmarks[:2].mean(axis=0), landmarks[3:].mean(axis=0))
    return round(max(eye_to_eye / _EYE_TO_EYE, eyes_to_mouth / _EYES_TO_MOUTH, 1))


def window_for(landmarks: Points, height: int, width: int) -> Window:
    """Frames the face as CelebA does, or as nearly as the photograph's edges allow.

    It never pads: invented pixels are easy to restore, and would flatter every score.
    """
    eyes, mouth = landmarks[:2].mean(axis=0), landmarks[3:].mean(axis=0)
    across, down, side = landmarks[1] - landmarks[0], mouth - eyes, head_side(landmarks)
    angle = math.atan2(across[1] - down[0], across[0] + down[1])
    x, y = eyes + (0.5 - _EYES_FROM_TOP) * side * np.array([-math.sin(angle), math.cos(angle)])
    half_extent = side / 2 * (abs(math.cos(angle)) + abs(math.sin(angle)))
    if half_extent <= x <= width - half_extent and half_extent <= y <= height - half_extent:
        return Window(float(x), float(y), side, angle)
    side = min(side, height, width)
    left = min(max(round(x - side / 2), 0), width - side)
    top = min(max(round(y - side / 2), 0), height - side)
    # With no room to tilt, it can still take a quarter turn.
    quarter_turns = Window(0, 0, side, angle).quarter_turns
    return Window(left + side / 2, top + side / 2, side, quarter_turns * math.pi / 2)


def aligned_landmarks(height: int, width: int) -> Points:
    """Where a typical face has its landmarks, in a picture that is cropped to its window."""
    return np.asarray((_CELEBA_LANDMARKS - 0.5) * min(height, width) + [width / 2, height / 2])


def mirror_landmarks(landmarks: Points, width: int) -> Points:
    """The landmarks of the mirrored image, in which left and right points change places."""
    return np.asarray(landmarks[[1, 0, 2, 4, 3]] * [-1, 1] + [width, 0])
