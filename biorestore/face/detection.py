"""Face detection with YuNet (Shiqi Yu and others, MIT), which gives five landmarks a face."""

import threading
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from biorestore.downloads import download
from biorestore.errors import UnusableImageError
from biorestore.face.alignment import Points, mirror_landmarks
from biorestore.images.pixels import Pixels

_DETECTOR_FILE = "face_detection_yunet_2023mar.onnx"
_DETECTOR_URL = f"https://huggingface.co/opencv/face_detection_yunet/resolve/main/{_DETECTOR_FILE}"
_DETECTOR_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
# YuNet knows faces of about 10 to 300 px: a portrait is found at the first size, and a small face
# in a large photograph at a later one.
_SEARCH_SIDES = (256, 640, 1280)
_SMALLEST_SIDE = 128
_MAX_UPSCALED_PIXELS = 4096**2
_MAX_TURNED_SIDE = 1024
_TILE, _OVERLAP = 1536, 160  # A face that is too large for the overlap shows in a smaller copy.
_PADDING = 64  # A face that fills the image gets poor landmarks without padding.
_CONFIDENCE, _STRICT_CONFIDENCE, _THUMBNAIL_CONFIDENCE = 0.7, 0.8, 0.55
_THUMBNAIL_SIDE = 48
_NIGHT_SIGMA = 0.9  # In pixels.
_this_thread = threading.local()


def detector_file() -> Path:
    return download(_DETECTOR_URL, _DETECTOR_SHA256, _DETECTOR_FILE)


def detect_largest_face(photograph: Pixels, detector: Path) -> Points:
    """The largest face's (5, 2) landmarks: eyes, nose tip and mouth corners, each left to right.

    Raises UnusableImageError if there is no face.
    """
    for side in _SEARCH_SIDES:
        if faces := _detect_at_size(side, cv2.INTER_AREA, photograph, detector):
            return faces[0]
    raise UnusableImageError("no face found")


def detect_faces(photograph: Pixels, detector: Path) -> list[Points]:
    """The landmarks of every face, from the first way of searching that finds any."""
    return next(filter(None, _searches(photograph, detector)), [])


def _searches(photograph: Pixels, detector: Path) -> Iterator[list[Points]]:
    yield _search_pyramid(photograph, detector)
    # A night camera's picture is noisy, and dark or tinted.
    grey = cv2.cvtColor(photograph, cv2.COLOR_RGB2GRAY)
    smooth, plain = (
        np.asarray(ImageOps.autocontrast(Image.fromarray(copy)).convert("RGB"))
        for copy in (cv2.GaussianBlur(grey, (0, 0), _NIGHT_SIGMA), grey)
    )
    yield _search_pyramid(smooth, detector)
    yield _search_pyramid(plain, detector)
    for turns in (1, 3, 2):
        turned = np.ascontiguousarray(np.rot90(photograph, turns))
        faces = _search_pyramid(turned, detector, turned=True)
        yield [_turned_back(face, turns, *turned.shape[:2]) for face in faces]
    if max(photograph.shape[:2]) <= _THUMBNAIL_SIDE:
        yield _search_thumbnail(photograph, detector)
        yield _search_thumbnail(smooth, detector)


def _pyramid_sides(height: int, width: int) -> list[int]:
    """The longer sides of ever larger copies: up to four times the picture's own."""
    longest, sides = max(height, width), [_SMALLEST_SIDE]
    max_scale = min(4, (_MAX_UPSCALED_PIXELS / (height * width)) ** 0.5)
    while 2 * sides[-1] <= max(max_scale, 2) * longest:
        sides.append(2 * sides[-1])
    return [*sides[:-1], max(sides[-1], 2 * longest)]


def _search_pyramid(photograph: Pixels, detector: Path, turned: bool = False) -> list[Points]:
    """Every picture without a face is searched `turned` three times, so that search is shorter."""
    faces: list[Points] = []
    height, width = photograph.shape[:2]
    for side in _pyramid_sides(height, width):
        if turned and side > _MAX_TURNED_SIDE:
            break
        # INTER_AREA upscales in blocks, and a tiny face is then often missed.
        interpolation = cv2.INTER_AREA if side < max(height, width) else cv2.INTER_CUBIC
        # A large copy gives more false detections.
        confidence = _STRICT_CONFIDENCE if turned or side > _SMALLEST_SIDE else _CONFIDENCE
        for face in _detect_at_size(side, interpolation, photograph, detector, confidence):
            if not any(_is_same_face(face, known) for known in faces):
                faces.append(face)
    return faces


def _search_thumbnail(photograph: Pixels, detector: Path) -> list[Points]:
    """A compressed face of a few pixels gets little confidence, but there is room for no other."""
    for side, mirror in product((_SMALLEST_SIDE, 2 * _SMALLEST_SIDE), (False, True)):
        image = np.ascontiguousarray(np.fliplr(photograph)) if mirror else photograph
        if faces := _detect_at_size(side, cv2.INTER_CUBIC, image, detector, _THUMBNAIL_CONFIDENCE):
            return [mirror_landmarks(faces[0], image.shape[1]) if mirror else faces[0]]
    return []


def _turned_back(face: Points, turns: int, height: int, width: int) -> Points:
    """Undoes `np.rot90` for the points of a turned image, which has this height and width."""
    for _ in range(turns):
        face, height, width = np.column_stack([height - face[:, 1], face[:, 0]]), width, height
    return face


def _detect_at_size(
    side: int,
    interpolation: int,
    photograph: Pixels,
    detector: Path,
    confidence: float = _CONFIDENCE,
) -> list[Points]:
    """The faces in a copy whose longer side is `side`, the largest of each tile first."""
    scale = side / max(photograph.shape[:2])
    height, width = (max(1, round(length * scale)) for length in photograph.shape[:2])
    resized = cv2.resize(photograph, (width, height), interpolation=interpolation)
    faces = []
    for top, left in product(range(0, height, _TILE), range(0, width, _TILE)):
        x, y = max(0, left - _OVERLAP), max(0, top - _OVERLAP)
        tile = resized[y : top + _TILE + _OVERLAP, x : left + _TILE + _OVERLAP]
        for face in _detect_in_tile(tile, detector, confidence):
            # A face belongs to the tile that holds its middle, and so shows all of it.
            middle = np.clip(face.mean(axis=0) + np.array([x, y]), 0, (width - 1, height - 1))
            if tuple(middle // _TILE * _TILE) == (left, top):
                faces.append((face + np.array([x, y])) / scale)
    return faces


def _detect_in_tile(tile: cv2.typing.MatLike, detector: Path, confidence: float) -> list[Points]:
    """At the strict confidence, a face must be detected in the mirror image too."""
    padded = np.pad(tile, ((_PADDING, _PADDING), (_PADDING, _PADDING), (0, 0)))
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
        if matches or confidence < _STRICT_CONFIDENCE:
            landmarks.append(np.mean([face, *matches], axis=0) - _PADDING)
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


def _load_detector(detector: Path) -> cv2.FaceDetectorYN:
    """Each thread has its own, since a detector keeps its input's size between calls."""
    if getattr(_this_thread, "file", None) != detector:
        # OpenCV 5 warns, at every load, of an option that this call sets by itself.
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        _this_thread.network = cv2.FaceDetectorYN.create(str(detector), "", (320, 320), _CONFIDENCE)
        _this_thread.file = detector
    return _this_thread.network
