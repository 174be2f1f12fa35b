"""Segmentation, on synthetic eyes whose circles are known."""

import math
from dataclasses import astuple

import cv2
import numpy as np
import pytest

from biorestore.errors import UnusableImageError
from biorestore.iris.segmentation import segment
from pipeline.core.seeds import rng_for
from tests.stand_ins import eye_frame, resized


@pytest.mark.parametrize(("scale", "gain"), [(0.3, 1), (0.5, 0.4), (1, 1), (2.5, 1.3)])
def test_circles_are_found_at_any_size_and_exposure(scale, gain):
    for eye in range(4):
        frame, truth = eye_frame(eye)
        frame, truth = cv2.convertScaleAbs(resized(frame, scale), alpha=gain), truth.scaled(scale)
        iris = segment(frame, validate=False)
        for circle, expected in ((iris.pupil, truth.pupil), (iris.limbus, truth.limbus)):
            assert math.dist(astuple(circle), astuple(expected)) < 0.05 * truth.limbus.radius


@pytest.mark.parametrize(
    "frame", [np.full((240, 320), 128), rng_for(0).integers(256, size=(240, 320)), np.eye(8)]
)
def test_no_iris_is_found_where_there_is_none(frame):
    with pytest.raises(UnusableImageError):
        segment(frame.astype(np.uint8), validate=False)


def test_haze_changes_neither_the_circles_nor_their_validation():
    frame, truth = eye_frame(1)
    hazy = cv2.GaussianBlur(frame, (0, 0), 3) // 2 + 120
    assert segment(hazy, validate=False) == segment(hazy)
    assert segment(hazy).limbus.radius == pytest.approx(truth.limbus.radius, rel=0.05)
