import cv2
import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from biorestore.face.embedding import FaceEmbedder, cosine_distances, five_point_crop
from tests.stand_ins import face_recognizer

ARCFACE = np.array([[38.29, 51.70], [73.53, 51.50], [56.03, 71.74], [41.55, 92.37], [70.73, 92.20]])


@pytest.mark.parametrize("scale", [0.6, 1.5, 8])
def test_each_landmark_lands_on_arcfaces_template(scale):
    cos, sin = np.cos(0.3), np.sin(0.3)
    landmarks = (ARCFACE - 56) @ [[cos, sin], [-sin, cos]] * scale + 80 * scale
    y, x = np.indices((round(160 * scale),) * 2) + 0.5
    for (left, top), expected in zip(landmarks, ARCFACE, strict=True):
        spot = 255 * np.exp(-((x - left) ** 2 + (y - top) ** 2) / (3 * scale) ** 2)
        crop = five_point_crop(np.dstack([spot.round().astype(np.uint8)] * 3), landmarks)
        assert center_of_mass(crop[..., 0])[::-1] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("top", [1, 255])
def test_a_model_is_given_the_range_that_it_was_made_for(top):
    patterns = np.random.default_rng(0).integers(30, 225, (4, 8, 8, 3), np.uint8)
    crops = [cv2.resize(one, (112, 112), interpolation=cv2.INTER_NEAREST) for one in patterns]
    embedder = FaceEmbedder(face_recognizer(top=top))
    embedder.calibrate(crops)
    centred = (patterns - patterns.mean((1, 2), keepdims=True)).reshape(4, -1)
    distances = cosine_distances(embedder(crops), [*embedder(crops), None])
    assert distances[:, :4] == pytest.approx(1 - np.corrcoef(centred), abs=1e-4)
    assert np.isnan(distances[:, 4]).all()
