"""Segmentation, on synthetic eyes whose circles are known."""

import math
from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw

from biorestore.errors import UnusableImageError
from biorestore.iris import limbus_first, pupil_first
from biorestore.iris.limbus_first import find_limbus_first
from biorestore.iris.matchers.iris_code import encode, hamming_distances
from biorestore.iris.normalization import normalize
from biorestore.iris.pupil_first import find_pupil_first
from biorestore.iris.segmentation import NO_IRIS, segment
from pipeline.core.seeds import rng_for
from pipeline.iris.cameras import BLURRED_CONDITIONS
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


def test_searches_that_stop_early_find_what_full_ones_do(monkeypatch):
    frames = [BLURRED_CONDITIONS[eye].capture(*eye_frame(eye), "key") for eye in range(3)]

    def search():
        return [(find_pupil_first(f, validate=False), find_limbus_first(f)) for f in frames]

    def fit_in_full(image, proposal, roundness, least_evidence, fit_iris=pupil_first._fit_iris):
        fit = fit_iris(image, proposal, roundness, 0)
        return fit if fit and fit.evidence > least_evidence else None

    found = search()
    for frame, (_, iris) in zip(frames, found, strict=True):
        assert find_limbus_first(frame, least_radius=0.99 * iris.limbus.radius) == iris
        assert find_limbus_first(frame, least_radius=math.inf)
    monkeypatch.setattr(pupil_first, "_fit_iris", fit_in_full)
    monkeypatch.setattr(pupil_first, "_PUPIL_WINDOW_RADII", 100)
    monkeypatch.setattr(limbus_first, "_MAX_GROWTH", math.inf)
    assert search() == found


def test_haze_changes_neither_the_circles_nor_their_validation():
    frame, truth = eye_frame(1)
    hazy = cv2.GaussianBlur(frame, (0, 0), 3) // 2 + 120
    assert segment(hazy, validate=False) == segment(hazy)
    assert segment(hazy).limbus.radius == pytest.approx(truth.limbus.radius, rel=0.05)


def is_near(found, truth, tolerance):
    apart = math.dist((found.x, found.y), (truth.x, truth.y))
    return max(apart, abs(found.radius - truth.radius)) < tolerance * truth.radius


@pytest.mark.parametrize(
    "condition",
    [one for one in BLURRED_CONDITIONS if one.name.startswith(("severe_defocus", "shake"))],
    ids=lambda condition: condition.name,
)
def test_a_badly_blurred_iris_is_found(condition):
    for eye in range(6):
        frame, truth = eye_frame(eye)
        captured = condition.capture(frame, truth, str(eye))
        assert is_near(segment(captured).limbus, truth.limbus, 0.12)


def test_the_limbus_is_found_where_blur_has_left_too_little_of_the_pupil():
    frame, truth = eye_frame(1)
    pupil = truth.pupil
    cv2.circle(frame, (round(pupil.x), round(pupil.y)), round(pupil.radius) + 1, 70, -1)
    faint = cv2.GaussianBlur(frame, (0, 0), 8)
    assert find_pupil_first(faint, validate=True) is None
    assert is_near(find_limbus_first(faint).limbus, truth.limbus, 0.05)


@pytest.mark.parametrize("sigma", [1, 4, 7])
def test_blur_makes_no_iris_of_other_things(sigma):
    spot = cv2.circle(np.full((240, 320), 200, np.uint8), (160, 120), 60, 50, -1)
    ring = cv2.circle(np.full((240, 320), 200, np.uint8), (160, 120), 60, 20, 16)
    sign = Image.new("L", (320, 240), 220)
    ImageDraw.Draw(sign).text((90, 30), "@", 0, font_size=140)
    for frame in (spot, ring, np.array(sign), eye_frame(1, openness=0.05)[0]):
        with pytest.raises(UnusableImageError, match=NO_IRIS):
            segment(cv2.GaussianBlur(frame, (0, 0), sigma))


@pytest.mark.parametrize("eye", range(3))
def test_the_sharper_of_two_eyes_is_taken(eye):
    frame, truth = eye_frame(eye)
    pair = np.hstack([frame, cv2.GaussianBlur(frame, (0, 0), 3)[:, ::-1]])
    assert segment(pair).limbus.x == pytest.approx(truth.limbus.x, abs=3)
    assert segment(pair[:, ::-1]).limbus.x == pytest.approx(pair.shape[1] - truth.limbus.x, abs=3)


@pytest.mark.parametrize("eye", range(3))
def test_an_iris_that_the_frame_cuts_keeps_its_size(eye):
    frame, truth = eye_frame(eye)
    columns = round(truth.limbus.x - 0.6 * truth.limbus.radius)
    cut, limbus = frame[:, columns:], truth.limbus.moved(-columns, 0)
    assert is_near(segment(cut).limbus, limbus, 0.05)
    mirrored = replace(limbus, x=cut.shape[1] - 1 - limbus.x)
    assert is_near(segment(cut[:, ::-1]).limbus, mirrored, 0.05)


@pytest.mark.parametrize("eye", [1, 2, 3])  # It would hide nearly all of the small pupil of eye 0.
def test_an_eye_with_glare_on_the_edge_of_its_pupil_still_matches(eye):
    frame, truth = eye_frame(eye)
    pupil, (y, x) = truth.pupil, np.indices(frame.shape)
    distance = np.hypot(x - pupil.x - pupil.radius, y - pupil.y) / truth.limbus.radius
    dazzled = cv2.GaussianBlur(frame, (0, 0), 3) + 400 * np.exp(-16 * distance**2)
    dazzled = dazzled.clip(max=255).astype(np.uint8)
    code = encode(normalize(dazzled, segment(dazzled)))
    assert hamming_distances([code], [encode(normalize(frame, truth))]) < 0.378


def test_an_eye_that_is_turned_far_aside_is_refused_with_that_reason():
    frame, _ = eye_frame(2)
    segment(cv2.resize(frame, None, fx=0.8, fy=1))
    with pytest.raises(UnusableImageError, match="doesn't face the camera"):
        segment(cv2.resize(frame, None, fx=0.6, fy=1))


def test_an_iris_between_lids_that_are_painted_black_is_found():
    for eye in range(4):
        frame, truth = eye_frame(eye)
        is_open = np.abs(np.arange(len(frame)) - truth.limbus.y) < 0.7 * truth.limbus.radius
        masked = cv2.GaussianBlur(frame.clip(min=8), (0, 0), 3) * is_open[:, None]
        assert is_near(segment(masked).limbus, truth.limbus, 0.08)
