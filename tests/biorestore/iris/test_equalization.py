import cv2
import numpy as np

from biorestore.iris.equalization import equalize_texture
from biorestore.iris.geometry import crop_iris
from biorestore.iris.matchers.iris_code import encode, hamming_distances
from biorestore.iris.normalization import normalize
from biorestore.iris.quality import measure_quality
from tests.stand_ins import abs_difference, eye_frame


def crop_of(eye, blur=0, number=0):
    crop, iris = crop_iris(*eye_frame(eye, number), 2.3, 256)
    return (cv2.GaussianBlur(crop, (0, 0), blur) if blur else crop), iris


def test_a_smooth_iris_comes_nearer_its_own_eye_and_regains_fine_texture():
    sharp = [crop_of(eye) for eye in range(12)]
    smooth = [crop_of(eye, blur=6, number=1) for eye in range(12)]
    equalized = [(equalize_texture(crop, iris), iris) for crop, iris in smooth]
    gallery, *probes = (
        [encode(normalize(*crop)) for crop in crops] for crops in (sharp, smooth, equalized)
    )
    before, after = (hamming_distances(codes, gallery) for codes in probes)
    assert after.diagonal().mean() < before.diagonal().mean()
    dull, keen = (
        np.mean([measure_quality(*crop).focus for crop in crops]) for crops in (smooth, equalized)
    )
    assert keen > 1.3 * dull


def test_only_the_iris_changes():
    crop, iris = crop_of(1, blur=4)
    change, (y, x) = abs_difference(equalize_texture(crop, iris), crop), np.indices(crop.shape)
    in_pupil, in_limbus = (
        np.hypot(x - circle.x, y - circle.y) < circle.radius for circle in (iris.pupil, iris.limbus)
    )
    assert change[in_limbus & ~in_pupil].mean() > 0.5
    assert not change[in_pupil | ~in_limbus].any()


def test_texture_that_is_already_fine_stays():
    _, iris = crop_of(1)
    noise = np.random.default_rng(0).normal(120, 8, (256, 256)).astype(np.uint8)
    assert np.array_equal(equalize_texture(noise, iris), noise)
