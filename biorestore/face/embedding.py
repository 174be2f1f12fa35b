"""A face recogniser in ONNX that takes 112 px five-point crops, as SFace and ArcFace do."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from biorestore.face.alignment import Points
from biorestore.images.pixels import Pixels, resize

CROP_SIZE = 112
Embedding = NDArray[np.float64]  # Of length 1.
# Where ArcFace's crops have the five landmarks, counted from the first pixel's centre.
_TEMPLATE = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)
# A model takes RGB in 0..255, as SFace does, or in -1..1, as ArcFace does. Its file doesn't say.
_LEVELS = (np.arange(256, dtype=np.float32), np.linspace(-1, 1, 256, dtype=np.float32))


def five_point_crop(photograph: Pixels, landmarks: Points) -> Pixels:
    """Turns, scales and moves the face so that its landmarks lie nearest to the template's."""
    source, target = (points @ [1, 1j] for points in (landmarks, _TEMPLATE + 0.5))
    spread = source - source.mean()
    similarity = np.vdot(spread, target - target.mean()) / np.vdot(spread, spread)
    if (scale := abs(similarity)) < 0.5:  # A warp doesn't antialias.
        height, width = (max(1, round(scale * length)) for length in photograph.shape[:2])
        ratios = np.divide((width, height), photograph.shape[1::-1])
        return five_point_crop(resize(photograph, width, height), landmarks * ratios)
    shift = target.mean() - similarity * (source.mean() - 0.5 - 0.5j) - 0.5 - 0.5j
    columns = np.array([similarity, 1j * similarity, shift])
    matrix = np.stack([columns.real, columns.imag])
    crop = cv2.warpAffine(photograph, matrix, (CROP_SIZE, CROP_SIZE), flags=cv2.INTER_CUBIC)
    return np.asarray(crop, np.uint8)


class FaceEmbedder:
    """Raises ValueError if the file isn't such a model. Call `calibrate` before anything else."""

    def __init__(self, file: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # SFace's file gives a warning for each of its weights.
        try:
            self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
            (self._input,) = self._session.get_inputs()
            self._levels = _LEVELS[0]
            self([np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8)])
        except Exception as error:  # ONNX Runtime's errors share no other base class.
            raise ValueError(str(error).partition("\n")[0][:200]) from None

    def calibrate(self, crops: Sequence[Pixels]) -> None:
        """Chooses the input range that best tells a softened copy of each face from the others.

        The crops must be sharp, and show at least two people.
        """
        copies = [resize(resize(crop, CROP_SIZE // 2), CROP_SIZE) for crop in crops]
        separations = []
        for self._levels in _LEVELS:
            distances = cosine_distances(self(crops), self(copies))
            others = distances[~np.eye(len(crops), dtype=bool)]
            separations.append(others.mean() - distances.diagonal().mean())
        self._levels = _LEVELS[int(np.argmax(separations))]

    def __call__(self, crops: Sequence[Pixels]) -> list[Embedding]:
        embeddings = []
        for crop in crops:  # Many of these files take a batch of exactly one.
            batch = self._levels[crop].transpose(2, 0, 1)[None]
            vector = self._session.run(None, {self._input.name: batch})[0].ravel().astype(float)
            embeddings.append(vector / max(np.linalg.norm(vector), 1e-12))
        return embeddings


def cosine_distances(
    probes: Sequence[Embedding | None], gallery: Sequence[Embedding | None]
) -> NDArray[np.float64]:
    """One less the cosine, as (probes, gallery). It is NaN where a face has no embedding."""
    size = max((len(one) for one in (*probes, *gallery) if one is not None), default=1)
    first, second = (
        np.reshape([np.full(size, np.nan) if one is None else one for one in side], (-1, size))
        for side in (probes, gallery)
    )
    return np.asarray(1 - first @ second.T)
