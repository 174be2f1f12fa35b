"""Five landmarks from YuNet (Shiqi Yu and others, MIT)."""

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
_MARGIN = 64  # A face that fills the picture gets poor landmarks without one.
_CONFIDENCE, _SURE = 0.7, 0.8


def detect_largest_face(photograph: Pixels, detector: Path) -> Points:
    """(5, 2) of the largest face: eyes, nose tip and mouth corners, from the picture's left."""
    for side in _SEARCH_SIDES:
        if faces := _faces_at(side, cv2.INTER_AREA, photograph, detector):
            return faces[0]
    raise UnusableImageError("no face found")


def detect_faces(photograph: Pixels, detector: Path) -> list[Points]:
    """Searches ever larger copies, up to four times the photograph, for its smallest faces."""
    found: list[Points] = []
    side = _SMALLEST_SIDE
    while side <= min(max(4 * max(photograph.shape), _SMALLEST_SIDE), _LARGEST_SIDE):
        # Enlarged in blocks, a tiny face is often missed.
        method = cv2.INTER_AREA if side < max(photograph.shape) else cv2.INTER_CUBIC
        faces = _faces_at(side, method, photograph, detector, sure=side > _SMALLEST_SIDE)
        found += [face for face in faces if not any(_same(face, known) for known in found)]
        side *= 2
    return found


def _faces_at(
    side: int, method: int, photograph: Pixels, detector: Path, sure: bool = False
) -> list[Points]:
    """The faces in a copy whose longer side is `side`, the largest first.

    A large copy has many chances of a false face: `sure` asks for more, in its mirror image too.
    """
    confidence = _SURE if sure else _CONFIDENCE
    scale = side / max(photograph.shape[:2])
    height, width = (max(1, round(length * scale)) for length in photograph.shape[:2])
    resized = cv2.resize(photograph, (width, height), interpolation=method)
    padded = np.pad(resized, ((_MARGIN, _MARGIN), (_MARGIN, _MARGIN), (0, 0)))
    if not (faces := _detect(padded, detector, confidence)):
        return []
    # YuNet's points are a few pixels off, and differently so in the mirror image.
    others = [
        mirror_landmarks(face, padded.shape[1])
        for face in _detect(cv2.flip(padded, 1), detector, confidence)
    ]
    found = []
    for face in faces:
        twins = [other for other in others if _same(face, other)][:1]
        if twins or not sure:
            found.append((np.mean([face, *twins], axis=0) - _MARGIN) / scale)
    return found


def _same(face: Points, other: Points) -> bool:
    return bool(np.abs(other - face).max() < np.ptp(face, axis=0).max() / 2)


def _detect(image: cv2.typing.MatLike, detector: Path, confidence: float) -> list[Points]:
    network = _load(detector)
    network.setScoreThreshold(confidence)
    network.setInputSize(image.shape[1::-1])
    _, faces = network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    rows = [] if faces is None else list(np.asarray(faces, np.float64))
    return [row[4:14].reshape(5, 2) for row in sorted(rows, key=lambda row: -row[2] * row[3])]


@cache
def _load(detector: Path) -> cv2.FaceDetectorYN:
    # OpenCV 5 warns, at every load, of an option that this call sets by itself.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    return cv2.FaceDetectorYN.create(str(detector), "", (320, 320), _CONFIDENCE)
