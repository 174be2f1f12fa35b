"""Limits are set on some synthetic eyes, and judged by what the restorer does with others."""

import io
from contextlib import suppress
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import ImageData, from_png
from biorestore.iris.matchers.iris_code import DEFAULT_THRESHOLD
from biorestore.iris.quality import QualityLimits
from biorestore.iris.restoration import IrisRestorer
from biorestore.iris.segmentation import segment
from biorestore.result import Status
from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow
from pipeline.iris.calibration.limits import break_even, calibrate_limits
from pipeline.iris.datasets.frames import frame_fields
from pipeline.iris.degradation import Degradation, remove_texture
from tests.stand_ins import eye_frame

WINDOW_RADII, CROP_SIZE = 2.3, 256
VALIDATION_EYES, UNSEEN_EYES = range(30), range(100, 120)


def validation_set(eyes, images_per_eye):
    """As much of `Shards` as the calibration reads."""
    captures = [(eye, number) for eye in eyes for number in range(images_per_eye)]
    rows = [ManifestRow("", key=f"{eye}-{n}", person=str(eye), eye="L") for eye, n in captures]
    fields = [frame_fields(*eye_frame(*capture)) for capture in captures]
    return SimpleNamespace(
        rows=rows,
        has=fields[0].__contains__,
        image=lambda index, name: from_png(fields[index][name]),
        array=lambda index, name: np.load(io.BytesIO(fields[index][name])),
    )


def limits_for(network, validation):
    unlimited = IrisRestorer(network, CROP_SIZE, QualityLimits.none(WINDOW_RADII))
    return calibrate_limits([validation], unlimited, DEFAULT_THRESHOLD)


@pytest.fixture(scope="module")
def validation():
    return validation_set(VALIDATION_EYES, 2)


@pytest.fixture(scope="module")
def limits(validation):
    """For a network that changes nothing."""
    return limits_for(list, validation)


@pytest.fixture(scope="module")
def restore_unseen(limits):
    restorer = IrisRestorer(list, CROP_SIZE, limits)
    captures = [eye_frame(eye) for eye in UNSEEN_EYES]
    return lambda damage: [restorer(ImageData(damage(*capture))) for capture in captures]


def test_clean_frames_are_left_unchanged(restore_unseen):
    reasons = [result.reason for result in restore_unseen(lambda frame, _: frame)]
    # Focus and texture each have a limit near the worst of 30 eyes, so about 1 in 10 falls short.
    assert sum("already sharp" in reason for reason in reasons) >= 0.8 * len(reasons)
    assert all("already sharp" in reason for reason in reasons if reason)


def test_moderately_blurred_irises_are_restored(restore_unseen):
    results = restore_unseen(lambda frame, _: cv2.GaussianBlur(frame, (0, 0), 2.5))
    assert {result.status for result in results} == {Status.RESTORED}


@pytest.mark.parametrize("noise", [0, 3])
def test_featureless_irises_are_left_unchanged(restore_unseen, noise):
    camera = Degradation(noise=noise, jpeg_quality=80)
    for result in restore_unseen(lambda frame, iris: camera.apply(remove_texture(frame, iris))):
        assert result.status == Status.UNCHANGED
        assert "too little" in result.reason


def test_nearly_closed_eyes_are_refused(restore_unseen):
    def behind_lids(frame, iris):
        opening = np.abs(np.arange(len(frame)) - iris.pupil.y) < iris.limbus.radius / 8
        return np.where(opening[:, None], frame, np.uint8(170))

    assert {result.status for result in restore_unseen(behind_lids)} == {Status.REFUSED}


def test_a_network_that_wipes_the_texture_gets_stricter_limits(validation, limits):
    def wipe(crop):
        with suppress(UnusableImageError):
            return remove_texture(crop, segment(crop, validate=False))
        return crop

    strict = limits_for(lambda crops: list(map(wipe, crops)), validation)
    assert strict.min_visible > limits.min_visible
    assert strict.min_texture > limits.min_texture + 0.3


def test_limits_need_two_images_of_one_eye():
    with pytest.raises(UserError, match="two images of one validation eye"):
        limits_for(list, validation_set(range(2), 1))


@pytest.mark.parametrize(
    ("values", "gains", "limit"),
    [
        ([4, 1, 3, 2], [1, -1, 1, -1], 3),  # Losses and gains separate cleanly.
        ([5, 1, 2, 3, 4, 6], [1, -1, 0.2, -1, 1, -0.2], 4),  # A small gain goes with two losses.
        ([1, 2, 3], [1, -1, 1], 1),  # A tie leaves the fewest frames unchanged.
        ([1, 2, 3], [-0.1, 0.1, 1], 2),
        ([3, 2], [1, 1], 2),  # Nothing is known below the lowest value.
        ([], [], 0),
    ],
)
def test_break_even_avoids_the_most_loss(values, gains, limit):
    assert break_even(values, gains) == limit
