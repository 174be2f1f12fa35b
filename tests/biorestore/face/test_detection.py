"""Face detection, with no need of its weights."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from biorestore.errors import UnusableImageError
from biorestore.face import detection

LANDMARKS = np.array([[212, 120], [428, 120], [320, 252], [232, 352], [408, 352]], float)


def test_landmarks_come_back_in_the_photographs_own_pixels(monkeypatch):
    """A stand-in for YuNet finds five white marks."""

    def detect_marks(image, detector, confidence):
        centres = cv2.connectedComponentsWithStats((image[..., 0] > 127).astype(np.uint8))[3][1:]
        ordered = sorted(centres + 0.5, key=lambda point: (round(point[1]), point[0]))
        return [np.array(ordered)] if len(ordered) == 5 else []

    monkeypatch.setattr(detection, "_detect", detect_marks)
    photograph = np.zeros((512, 1024, 3), np.uint8)
    with pytest.raises(UnusableImageError, match="no face found"):
        detection.detect_largest_face(photograph, Path())
    for x, y in LANDMARKS.astype(int):
        photograph[y - 8 : y + 8, x - 8 : x + 8] = 255
    assert detection.detect_largest_face(photograph, Path()) == pytest.approx(LANDMARKS, abs=1)
    (detected,) = detection.detect_faces(photograph, Path())
    assert detected == pytest.approx(LANDMARKS, abs=4)
