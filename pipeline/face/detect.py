"""Five landmarks from YuNet (Shiqi Yu and others, Apache-2.0)."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

from pipeline.data.images import Pixels, UnusableImageError
from pipeline.downloads import download
from pipeline.face.landmarks import Points, mirrored

FILE_NAME = "face_detection_yunet_2023mar.onnx"
_URL = f"https://huggingface.co/opencv/face_detection_yunet/resolve/main/{FILE_NAME}"
_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
# YuNet knows faces of about 10 to 300 px: a portrait is found at the first size, and a small face
# in a large photograph at a later one.
_SEARCH_SIDES = (256, 640, 1280)
_MARGIN = 64  # A face that fills the picture gets poor landmarks without one.
_CONFIDENCE = 0.7


def detector_file() -> Path:
    return download(_URL, _SHA256, FILE_NAME)


def find_landmarks(photograph: Pixels, detector: Path) -> Points:
    """(5, 2) of the largest face: eyes, nose tip and mouth corners, from the picture's left."""
    for side in _SEARCH_SIDES:
        scale = side / max(photograph.shape[:2])
        height, width = (max(1, round(length * scale)) for length in photograph.shape[:2])
        resized = cv2.resize(photograph, (width, height), interpolation=cv2.INTER_AREA)
        padded = np.pad(resized, ((_MARGIN, _MARGIN), (_MARGIN, _MARGIN), (0, 0)))
        if (found := _largest_face(padded, detector)) is None:
            continue
        # YuNet's points are a few pixels off, and differently so in the mirror image.
        if (other := _largest_face(cv2.flip(padded, 1), detector)) is not None:
            other = mirrored(other, padded.shape[1])
            if np.abs(other - found).max() < np.ptp(found, axis=0).max() / 2:
                found = (found + other) / 2
        return np.asarray((found - _MARGIN) / scale)
    raise UnusableImageError("no face found")


def _largest_face(image: cv2.typing.MatLike, detector: Path) -> Points | None:
    network = _load(detector)
    network.setInputSize(image.shape[1::-1])
    _, faces = network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    if faces is None:
        return None
    rows = np.asarray(faces, np.float64)
    return np.asarray(rows[np.argmax(rows[:, 2] * rows[:, 3]), 4:14].reshape(5, 2))


@cache
def _load(detector: Path) -> cv2.FaceDetectorYN:
    # OpenCV 5 warns, at every load, of an option that this call sets by itself.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    return cv2.FaceDetectorYN.create(str(detector), "", (320, 320), _CONFIDENCE)
