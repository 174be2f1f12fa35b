"""Limits are set on some synthetic eyes, and judged by what the restorer does with others."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from biorestore.images.pixels import ImageData
from biorestore.iris.geometry import crop_iris
from biorestore.iris.matchers.iris_code import DEFAULT_THRESHOLD
from biorestore.iris.restoration import IrisRestorer
from biorestore.result import Status
from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow
from pipeline.iris.calibration.limits import break_even, calibrate_limits
from pipeline.iris.degradation import Degradation, remove_texture
from tests.stand_ins import eye_frame

WINDOW_RADII, CROP_SIZE = 2.3, 256
VALIDATION_EYES, UNSEEN_EYES = range(30), range(100, 120)


def validation_set(eyes, images_per_eye):
    """As much of `Shards` as the calibration reads."""
    captures = [(eye, number) for eye in eyes for number in range(images_per_eye)]
    rows = [ManifestRow("", key=f"{eye}-{n}", person=str(eye), eye="L") for eye, n in captures]
    crops = [crop_iris(*eye_frame(*capture), WINDOW_RADII, CROP_SIZE)[0] for capture in captures]
    return SimpleNamespace(rows=rows, image=crops.__getitem__)


@pytest.fixture(scope="module")
def validation():
    return validation_set(VALIDATION_EYES, 2)


@pytest.fixture(scope="module")
def limits(validation):
    """For a network that changes nothing."""
    return calibrate_limits([validation], list, WINDOW_RADII, DEFAULT_THRESHOLD)


@pytest.fixture(scope="module")
def restore_unseen(limits):
    restorer = IrisRestorer(list, CROP_SIZE, limits)
    captures = [eye_frame(eye) for eye in UNSEEN_EYES]
    return lambda damage: [restorer(ImageData(damage(*capture))) for capture in captures]


def test_clean_crops_are_left_unchanged(restore_unseen):
    results = restore_unseen(lambda *capture: crop_iris(*capture, WINDOW_RADII, CROP_SIZE)[0])
    # Focus and texture each have a limit near the worst of 30 eyes, so about 1 in 10 falls short.
    assert sum(result.status == Status.UNCHANGED for result in results) >= 0.8 * len(results)


def test_no_clean_frame_is_refused(restore_unseen):
    assert Status.REFUSED not in {result.status for result in restore_unseen(lambda f, _: f)}


def test_moderately_blurred_irises_are_restored(restore_unseen):
    results = restore_unseen(lambda frame, _: cv2.GaussianBlur(frame, (0, 0), 2.5))
    assert {result.status for result in results} == {Status.RESTORED}


@pytest.mark.parametrize("noise", [0, 3])
def test_featureless_irises_are_refused(restore_unseen, noise):
    camera = Degradation(noise=noise, jpeg_quality=80)
    for result in restore_unseen(lambda frame, iris: camera.apply(remove_texture(frame, iris))):
        assert result.status == Status.REFUSED
        assert "too little" in result.reason


def test_mostly_hidden_irises_are_refused(restore_unseen):
    def behind_lids(frame, iris):
        opening = np.abs(np.arange(len(frame)) - iris.pupil.y) < iris.limbus.radius / 3
        return np.where(opening[:, None], frame, np.uint8(170))

    results = restore_unseen(behind_lids)
    assert {result.status for result in results} == {Status.REFUSED}
    # Segmentation refuses some of them before any limit applies.
    assert any("mostly hidden" in result.reason for result in results)


def test_a_network_that_destroys_every_iris_gets_stricter_limits(validation, limits):
    def erase(crops):
        return [np.full_like(crop, 128) for crop in crops]

    strict = calibrate_limits([validation], erase, WINDOW_RADII, DEFAULT_THRESHOLD)
    assert strict.min_visible > limits.min_visible
    assert strict.min_texture > limits.min_texture


def test_limits_need_two_images_of_one_eye():
    with pytest.raises(UserError, match="two images of one validation eye"):
        calibrate_limits([validation_set(range(2), 1)], list, WINDOW_RADII, DEFAULT_THRESHOLD)


@pytest.mark.parametrize(
    ("values", "match_rates", "limit"),
    [
        ([4, 1, 3, 2], [1, 0, 1, 0], 3),  # Failures and matches separate cleanly.
        ([5, 1, 2, 3, 4, 6], [1, 0, 0.6, 0, 1, 0.4], 4),  # One match is lost for two failures.
        ([1, 2, 3], [1, 0, 1], 1),  # A tie refuses the least.
        ([1, 2, 3], [0.4, 0.6, 1], 2),  # A probe is worth keeping if it mostly matches.
        ([3, 2], [1, 1], 2),  # Nothing is known below the lowest value.
        ([], [], 0),
    ],
)
def test_break_even_refuses_the_most_failures_for_the_fewest_matches(values, match_rates, limit):
    assert break_even(values, match_rates) == limit
