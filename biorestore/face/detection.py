"""Face detection with YuNet (Shiqi Yu and others, MIT), which gives five landmarks a face."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

from biorestore.errors import UnusableImageError
from biorestore.face.alignment import Points, mirror_landmarks
from biorestore.images.pixels import Pixels

# YuNet knows faces of about 10 to 300 px: a portrait is found at the first size, and a small face
# in a large photograph at a later one.
_SEARCH_SIDES = (256, 640, 1280)
_SMALLEST_SIDE, _LARGEST_SIDE = 128, 4096
_PADDING = 64  # A face that fills the image gets poor landmarks without padding.
_CONFIDENCE, _STRICT_CONFIDENCE = 0.7, 0.8


def detect_largest_face(photograph: Pixels, detector: Path) -> Points:
    """The largest face's (5, 2) landmarks: eyes, nose tip and mouth corners, each left to right.

    Raises UnusableImageError if there is no face.
    """
    for side in _SEARCH_SIDES:
        if faces := _detect_at_size(side, cv2.INTER_AREA, photograph, detector):
            return faces[0]
    raise UnusableImageError("no face found")


def detect_faces(photograph: Pixels, detector: Path) -> list[Points]:
    """The landmarks of every face.

    It searches ever larger copies, up to four times the photograph's size, to find small faces.
    """
    faces: list[Points] = []
    side = _SMALLEST_SIDE
    while side <= min(max(4 * max(photograph.shape), _SMALLEST_SIDE), _LARGEST_SIDE):
        # INTER_AREA upscales in blocks, and a tiny face is then often missed.
        interpolation = cv2.INTER_AREA if side < max(photograph.shape) else cv2.INTER_CUBIC
        strict = side > _SMALLEST_SIDE
        detected = _detect_at_size(side, interpolation, photograph, detector, strict)
        faces += [new for new in detected if not any(_is_same_face(new, old) for old in faces)]
        side *= 2
    return faces


def _detect_at_size(
    side: int, interpolation: int, photograph: Pixels, detector: Path, strict: bool = False
) -> list[Points]:
    """The faces in a copy whose longer side is `side`, the largest first.

    A large copy gives more false detections. With `strict`, a face needs a higher confidence, and
    must be detected in the mirror image too.
    """
    confidence = _STRICT_CONFIDENCE if strict else _CONFIDENCE
    scale = side / max(photograph.shape[:2])
    height, width = (max(1, round(length * scale)) for length in photograph.shape[:2])
    resized = cv2.resize(photograph, (width, height), interpolation=interpolation)
    padded = np.pad(resized, ((_PADDING, _PADDING), (_PADDING, _PADDING), (0, 0)))
    if not (faces := _detect(padded, detector, confidence)):
        return []
    # YuNet's landmarks are a few pixels off, and differently so in the mirror image: average them.
    mirrored_faces = [
        mirror_landmarks(face, padded.shape[1])
        for face in _detect(cv2.flip(padded, 1), detector, confidence)
    ]
    landmarks = []
    for face in faces:
        matches = [mirrored for mirrored in mirrored_faces if _is_same_face(face, mirrored)][:1]
        if matches or not strict:
            landmarks.append((np.mean([face, *matches], axis=0) - _PADDING) / scale)
    return landmarks


def _is_same_face(face: Points, other: Points) -> bool:
    return bool(np.abs(other - face).max() < np.ptp(face, axis=0).max() / 2)


def _detect(image: cv2.typing.MatLike, detector: Path, confidence: float) -> list[Points]:
    network = _load_detector(detector)
    network.setScoreThreshold(confidence)
    network.setInputSize(image.shape[1::-1])
    _, faces = network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    rows = [] if faces is None else list(np.asarray(faces, np.float64))
    return [row[4:14].reshape(5, 2) for row in sorted(rows, key=lambda row: -row[2] * row[3])]


@cache
def _load_detector(detector: Path) -> cv2.FaceDetectorYN:
    # OpenCV 5 warns, at every load, of an option that this call sets by itself.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    return cv2.FaceDetectorYN.create(str(detector), "", (320, 320), _CONFIDENCE)
