"""The face restorer. A stand-in for the detector is told where the faces are."""

from pathlib import Path

import numpy as np
import pytest
import torch

from biorestore.face import restoration
from biorestore.face.alignment import CELEBA_WINDOW
from biorestore.face.restoration import FaceRestorer
from biorestore.images.pixels import ImageData, resize
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.inference import load_face_restorer
from pipeline.training.tensors import to_batch, to_images
from tests.stand_ins import abs_difference, face_model

PORTRAIT = draw_portrait(0, 1, 0)
SMALL = resize(PORTRAIT.image, 44, 54)
LANDMARKS = PORTRAIT.landmarks / 4


@pytest.fixture
def restored(monkeypatch):
    def run(pixels, *faces, alpha=None):
        monkeypatch.setattr(restoration, "detect_faces", lambda *_: list(faces))
        return load_face_restorer(face_model(), Path("detector"))(ImageData(pixels, alpha))

    return run


@pytest.mark.parametrize("scale", [4, 8])
def test_an_aligned_crop_gets_what_the_network_gives(scale):
    small = CELEBA_WINDOW.crop(PORTRAIT.image, 128 // scale)
    restorer = load_face_restorer(face_model(scale=scale), None)
    with torch.no_grad():
        (expected,) = to_images(restorer.network.module(to_batch([small])))
    assert abs_difference(expected, resize(small, 128)).mean() > 2
    assert abs_difference(restorer(ImageData(small)).output.pixels, expected).max() <= 1


class Brightener:
    """A `FaceNetwork` that upscales, and adds 30 grey levels."""

    scale = 4

    def render_prior(self, aligned, size):
        return np.zeros(239, np.float32), resize(aligned, size)

    def super_resolve(self, image, coefficients, render):
        return resize(image, 4 * image.shape[1], 4 * image.shape[0]) + 30


def test_each_face_is_pasted_back_with_no_seam(monkeypatch):
    photograph = np.pad(np.hstack([SMALL, SMALL * 0, SMALL]), ((30, 30), (30, 30), (0, 0))) // 2
    faces = np.add(LANDMARKS, (30, 30)), np.add(LANDMARKS, (118, 30))
    monkeypatch.setattr(restoration, "detect_faces", lambda *_: faces)
    result = FaceRestorer(Brightener(), Path("detector"))(ImageData(photograph))
    change = abs_difference(result.output.pixels, resize(photograph, 768, 456))[..., 0]
    assert all(change[y, x] == 30 for x, y in (4 * np.vstack(faces)).astype(int))
    assert not change[:, 384].any() and not change[0].any()
    assert max(np.abs(np.diff(change, axis=axis)).max() for axis in (0, 1)) == 1


def test_grey_stays_grey_and_alpha_is_kept(restored):
    grey = SMALL[..., 1]
    result = restored(grey, LANDMARKS, alpha=255 - grey).output
    assert abs_difference(result.pixels, resize(grey, 176, 216)).mean() > 1
    assert np.array_equal(result.alpha, resize(255 - grey, 176, 216))
    in_three = restored(np.dstack([grey] * 3), LANDMARKS).output.pixels
    assert np.array_equal(in_three, np.dstack([result.pixels] * 3))


def test_a_large_face_is_left_alone_and_a_speck_is_refused(restored):
    large = restored(resize(PORTRAIT.image, 356, 436), 2 * PORTRAIT.landmarks)
    assert (large.status, large.output.pixels.shape) == ("unchanged", (436, 356, 3))
    assert "under 12 px" in restored(SMALL, LANDMARKS / 4).reason
    assert "no face" in restored(SMALL).reason


def test_the_colour_under_transparent_pixels_changes_nothing(restored):
    alpha = np.pad(np.full((40, 30), 255, np.uint8), 7)
    on_green, on_black = (
        restored(np.where(alpha[..., None], SMALL, np.uint8(hidden)), LANDMARKS, alpha=alpha)
        for hidden in ((0, 255, 0), 0)
    )
    assert np.array_equal(on_green.output.pixels, on_black.output.pixels)


def test_a_large_face_is_left_alone_in_a_low_picture(restored):
    strip = resize(PORTRAIT.image, 356, 436)[200:327]
    assert restored(strip, 2 * PORTRAIT.landmarks - (0, 200)).status == "unchanged"


def test_a_sideways_face_is_restored_upright_and_put_back(restored):
    upright = restored(SMALL, LANDMARKS)
    turned = np.column_stack([LANDMARKS[:, 1], SMALL.shape[1] - LANDMARKS[:, 0]])
    sideways = restored(np.ascontiguousarray(np.rot90(SMALL)), turned)
    assert abs_difference(np.rot90(sideways.output.pixels, -1), upright.output.pixels).mean() < 0.3
    ((left, top, width, height),) = upright.face_boxes
    assert sideways.face_boxes == [(top, SMALL.shape[1] - left - width, height, width)]
