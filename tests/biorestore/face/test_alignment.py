import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import center_of_mass

from biorestore.face.alignment import CELEBA_WINDOW, Window, window_for

UPRIGHT = np.array([[-27, 0], [27, 0], [0, 33], [-22, 58], [22, 58]], float)


def test_celeba_is_cut_as_the_authors_cut_it():
    image = np.random.default_rng(0).integers(256, size=(218, 178, 3), dtype=np.uint8)
    expected = Image.fromarray(image).crop((18, 38, 160, 180)).resize((128, 128), Image.BICUBIC)
    assert np.array_equal(CELEBA_WINDOW.crop(image), expected)


def test_points_land_where_their_pixels_do():
    image = np.zeros((400, 400), np.uint8)
    image[150:160, 230:240] = 255
    window = Window(200, 190, 220, angle=0.4)
    y, x = center_of_mass(window.crop(image))
    assert window.to_aligned(np.array([[235.0, 155.0]]))[0] == pytest.approx(
        (x + 0.5, y + 0.5), abs=0.1
    )


def test_a_tilted_face_is_set_upright_in_celebas_frame():
    cos, sin = np.cos(0.5), np.sin(0.5)
    landmarks = UPRIGHT @ [[cos, sin], [-sin, cos]] + 300
    eyes = window_for(landmarks, 600, 600).to_aligned(landmarks)[:2]
    assert eyes == pytest.approx(np.array([[46.7, 65.9], [81.3, 65.9]]), abs=0.3)


def test_a_tight_photograph_is_never_padded():
    assert window_for(UPRIGHT + 70, 150, 160) == Window(75, 75, 150)


def test_putting_back_undoes_cutting():
    image = cv2.GaussianBlur(np.random.default_rng(0).normal(128, 300, (90, 120)), (0, 0), 3)
    image, window = image.clip(1, 255).astype(np.uint8), Window(70, 40, 44, angle=0.4)
    box = window.bounds(margin=0.25).clipped_to(image)
    back = window.put_back(window.crop(image, window.side), box)
    inner = cv2.erode((back > 0).astype(np.uint8), np.ones((3, 3))) > 0
    assert inner.sum() == pytest.approx(43**2, rel=0.05)
    assert np.abs(back.astype(int) - image[box.slices])[inner].mean() < 1
