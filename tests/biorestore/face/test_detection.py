"""Face detection, with no need of its weights."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from biorestore.errors import UnusableImageError
from biorestore.face import detection

LANDMARKS = np.array([[212, 120], [428, 120], [320, 252], [232, 352], [408, 352]], float)
SMALL = np.array([[4, 4], [24, 4], [14, 14], [8, 24], [20, 24]], float)


def detect_marks(image, detector, confidence):
    """A stand-in for YuNet. It finds five white marks, if they are the way up that a face's are."""
    centres = cv2.connectedComponentsWithStats((image[..., 0] > 127).astype(np.uint8))[3][1:] + 0.5
    if len(centres) != 5:
        return []
    eyes, nose, mouth = np.split(centres[centres[:, 1].argsort()], [2, 3])
    face = np.vstack([row[row[:, 0].argsort()] for row in (eyes, nose, mouth)])
    is_upright = np.ptp(eyes[:, 0]) > 1.1 * np.ptp(mouth[:, 0]) > 2 * np.ptp(eyes[:, 1])
    return [face] if is_upright and np.ptp(mouth[:, 1]) < 1.5 else []


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setattr(detection, "_detect", detect_marks)


def marked(height, width, landmarks, radius, colour=255):
    photograph = np.zeros((height, width, 3), np.uint8)
    for x, y in landmarks.astype(int):
        photograph[y - radius : y + radius, x - radius : x + radius] = colour
    return photograph


def test_landmarks_come_back_in_the_photographs_own_pixels():
    with pytest.raises(UnusableImageError, match="no face found"):
        detection.detect_largest_face(marked(512, 1024, LANDMARKS, 0), Path())
    photograph = marked(512, 1024, LANDMARKS, 8)
    assert detection.detect_largest_face(photograph, Path()) == pytest.approx(LANDMARKS, abs=1)
    (detected,) = detection.detect_faces(photograph, Path())
    assert detected == pytest.approx(LANDMARKS, abs=4)


@pytest.mark.parametrize("left", [1110, 5900], ids=["across two tiles", "in the last tile"])
def test_a_small_face_is_found_once_in_a_wide_picture(left):
    landmarks = np.add(SMALL, (left, 10))
    (detected,) = detection.detect_faces(marked(48, 6000, landmarks, 1), Path())
    assert detected == pytest.approx(landmarks, abs=1)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_face_is_found_with_its_landmarks_in_the_faces_own_order(turns):
    landmarks = np.add(SMALL, (10, 20))
    numbered = sum(marked(64, 128, point[None], 2, 200 + n) for n, point in enumerate(landmarks))
    turned = np.ascontiguousarray(np.rot90(numbered, turns))
    (detected,) = detection.detect_faces(turned, Path())
    assert [turned[y, x, 0] for x, y in detected.astype(int)] == [200, 201, 202, 203, 204]


def test_a_dim_green_face_is_found():
    (detected,) = detection.detect_faces(marked(64, 64, SMALL, 2, (0, 90, 0)), Path())
    assert detected == pytest.approx(SMALL, abs=1)


def test_only_a_thumbnail_may_hold_a_doubtful_face(monkeypatch):
    def doubtful(image, detector, confidence):
        return detect_marks(image, detector, confidence) if confidence < 0.6 else []

    monkeypatch.setattr(detection, "_detect", doubtful)
    assert len(detection.detect_faces(marked(32, 32, SMALL, 2), Path())) == 1
    assert not detection.detect_faces(marked(64, 64, SMALL, 2), Path())
