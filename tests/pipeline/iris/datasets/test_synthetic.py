from dataclasses import astuple, replace

import numpy as np
import pytest

from biorestore.iris.matchers.iris_code import encode_frame, hamming_distances
from biorestore.iris.quality import measure_quality
from biorestore.iris.segmentation import segment
from pipeline.core.seeds import rng_for
from pipeline.iris.datasets.appearance import Glint, Rig, Traits
from pipeline.iris.datasets.synthetic import Eye, capture

EYES = 16


@pytest.fixture(scope="module")
def captures():
    """Two captures in a row of each eye, which has traits and a rig of its own."""
    drawn = []
    for number in range(EYES):
        random = rng_for("varied", number)
        eye, rig = Eye.draw(random, Traits.draw(random)), Rig.draw(random)
        drawn += [capture(eye, random, rig=rig) for _ in range(2)]
    return drawn


def test_the_plain_eye_that_other_tests_rely_on_keeps_its_pixels():
    random = np.random.default_rng(0)
    frame, _ = capture(Eye.draw(random), random)
    expected = [
        [104, 85, 92, 74, 99],
        [97, 98, 17, 103, 94],
        [105, 18, 18, 95, 106],
        [85, 95, 103, 106, 133],
    ]
    np.testing.assert_allclose(frame[200:330:40, 240:410:40], expected, atol=1)


def test_varied_eyes_have_the_circles_that_they_state(captures):
    errors = []
    for frame, iris in captures:
        offsets = np.subtract(astuple(segment(frame, validate=False)), astuple(iris))
        errors.append(np.abs(offsets).max() / iris.limbus.radius)
    assert np.quantile(errors, 0.95) < 0.08


def test_varied_eyes_match_themselves_and_no_other(captures):
    codes = [encode_frame(frame) for frame, _ in captures]
    distances = hamming_distances(codes[::2], codes[1::2])
    assert distances.diagonal().max() < 0.3
    assert distances[~np.eye(EYES, dtype=bool)].min() > 0.33


def test_varied_eyes_span_the_contrast_and_brightness_of_real_ones(captures):
    qualities = [measure_quality(frame, iris) for frame, iris in captures]
    for name, low, high in (("texture", 1, 2), ("brightness", 70, 120), ("dilation", 0.3, 0.5)):
        values = [getattr(quality, name) for quality in qualities]
        assert min(values) < low < high < max(values), name


def test_a_glint_lights_only_its_own_place():
    eye, dark = Eye.draw(rng_for("eye")), Rig(glints=())
    without, iris = capture(eye, rng_for("pose"), rig=dark)
    lit, _ = capture(eye, rng_for("pose"), rig=replace(dark, glints=(Glint(-50, 20, radius=6),)))
    rows, columns = np.nonzero(lit != without)
    assert lit[rows, columns].max() == 255
    assert np.ptp(rows) == pytest.approx(15, abs=3)
    place = columns.mean() - iris.pupil.x, rows.mean() - iris.pupil.y
    assert place == pytest.approx((-50, 24), abs=9)
