"""The iris restorer, with plain functions in the network's place."""

from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import ImageData, resize
from biorestore.iris import restoration
from biorestore.iris.geometry import crop_iris
from biorestore.iris.matchers.iris_code import encode_frame, hamming_distances
from biorestore.iris.restoration import IrisRestorer
from biorestore.iris.segmentation import NO_IRIS, segment
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.iris.degradation import Degradation
from tests.stand_ins import LIMITS, abs_difference, eye_frame, resized

CLEAN, TRUTH = eye_frame(1)
BLURRED = cv2.GaussianBlur(CLEAN, (0, 0), 3)


def darken(crops):
    return [crop.clip(8) - 8 for crop in crops]


def restored(pixels, form="frame", alpha=None, network=darken):
    return IrisRestorer(network, 256, LIMITS, form)(ImageData(pixels, alpha))


def with_noise(frame, deviation):
    return np.random.default_rng(0).normal(frame, deviation).round().clip(0, 255).astype(np.uint8)


def within(radii, factor=1.0, shape=CLEAN.shape):
    limbus, (y, x) = TRUTH.limbus.scaled(factor), np.indices(shape)
    return np.hypot(x - limbus.x, y - limbus.y) < radii * limbus.radius


def blank_eye():
    frame = cv2.circle(np.full((480, 640), 190, np.uint8), (320, 240), 100, 90, -1, cv2.LINE_AA)
    return cv2.circle(frame, (320, 240), 35, 15, -1, cv2.LINE_AA)


def lettering():
    image = Image.new("L", (640, 480), 220)
    ImageDraw.Draw(image).text((30, 100), "O o 0 8 @\n• Q g", 0, font_size=130)
    return np.array(image)


def test_a_crop_is_shown_as_its_frame_is():
    frame = ImageData(BLURRED, colour_profile=b"grey", colour_chunks={b"gAMA": b"\0\1\x86\xa0"})
    result = IrisRestorer(darken, 256, LIMITS, "crop")(frame).output
    assert (result.colour_profile, result.colour_chunks) == (b"grey", frame.colour_chunks)


@pytest.mark.parametrize("left", [0, round(TRUTH.limbus.x - 1.05 * TRUTH.limbus.radius)])
def test_a_perfect_restorer_puts_the_clean_iris_back_where_it_was(left):
    clean, blurred = CLEAN[:, left:], BLURRED[:, left:]
    sharp = crop_iris(clean, segment(blurred), 2.3, 256)[0]
    result = restored(blurred, network=lambda _: [sharp]).output.pixels
    iris = within(0.95)[:, left:]
    assert (
        abs_difference(result, clean)[iris].mean()
        < 0.25 * abs_difference(blurred, clean)[iris].mean()
    )
    assert not abs_difference(result, blurred)[~within(1.5)[:, left:]].any()


def test_the_change_fades_out_with_no_seam(monkeypatch):
    monkeypatch.setattr(restoration, "equalize_texture", lambda crop, _: crop)
    change = abs_difference(restored(BLURRED.clip(8)).output.pixels, BLURRED.clip(8))
    assert (change[within(0.95)] == 8).all()
    assert max(np.abs(np.diff(change, axis=axis)).max() for axis in (0, 1)) == 1


def test_a_sharp_frame_is_left_alone():
    result = restored(CLEAN)
    assert result.status == "unchanged"
    assert np.array_equal(result.output.pixels, CLEAN)


def test_a_shaken_frame_isnt_taken_for_a_sharp_one():
    shaken = cv2.blur(CLEAN, (25, 1))
    lax = replace(LIMITS, good_focus=0, good_texture=0)
    assert IrisRestorer(darken, 256, lax)(ImageData(shaken)).status == "restored"
    assert IrisRestorer(darken, 256, lax)(ImageData(CLEAN)).status == "unchanged"


@pytest.mark.parametrize("degrees", [0, 35, 90])
def test_an_eye_that_looks_aside_is_stretched_until_it_matches(degrees):
    axis = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    squeeze, centre = 0.22 * np.outer(axis, axis), (TRUTH.pupil.x, TRUTH.pupil.y)
    matrix = np.column_stack([np.eye(2) - squeeze, squeeze @ centre])
    turned = cv2.warpAffine(CLEAN, matrix, CLEAN.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    result = restored(turned, network=list)
    assert (result.status, "looked aside" in result.reason) == ("restored", True)
    assert result.iris == segment(turned)
    codes = [encode_frame(frame) for frame in (turned, result.output.pixels)]
    before, after = hamming_distances(codes, [encode_frame(CLEAN)])[:, 0]
    assert after < 0.2 < before


@pytest.mark.parametrize("grey", [0, 16, 128])
def test_bars_around_a_picture_are_shown_to_the_network_as_black(grey):
    cut, seen = BLURRED[: round(TRUTH.limbus.y + TRUTH.limbus.radius)], []
    padded = np.pad(cut, 60, constant_values=grey)
    restore = IrisRestorer(
        lambda crops: seen.extend(crops) or darken(crops), 256, LIMITS, "frame", True
    )
    assert (restore(ImageData(padded)).output.pixels[-57:] == grey).all()
    assert (~seen[0].any(axis=1)).sum() == pytest.approx(256 * 0.15 / 2.3, abs=4)


def test_a_small_iris_is_upscaled_with_its_frame_and_alpha():
    scale = 25 / TRUTH.limbus.radius
    small = resized(CLEAN, scale)
    height, width = small.shape
    result = restored(small, alpha=255 - small).output
    assert segment(result.pixels).limbus.radius == pytest.approx(100, rel=0.06)
    assert np.array_equal(result.alpha, resize(255 - small, 4 * width, 4 * height))
    changed = result.pixels != resize(small, 4 * width, 4 * height)
    assert changed[within(1, 4 * scale, changed.shape)].mean() > 0.5
    assert not changed[~within(1.5, 4 * scale, changed.shape)].any()
    assert restored(small, "same size").output.pixels.shape == small.shape
    centred = segment(restored(small, "crop").output.pixels).limbus
    assert (centred.x, centred.y, centred.radius) == pytest.approx((128, 128, 111), abs=7)


def test_a_small_iris_is_found_in_a_large_frame():
    small = resized(CLEAN, 25 / TRUTH.limbus.radius)
    result = restored(np.pad(small, ((300, 1300), (2000, 400)), "edge"), "same size")
    assert result.details["iris_radius"] == pytest.approx(25, abs=1.5)


def test_a_washed_out_frame_is_restored():
    hazy = BLURRED // 2 + 120
    result = restored(hazy)
    assert result.status == "restored"
    assert result.details["iris_radius"] == pytest.approx(TRUTH.limbus.radius, rel=0.05)


def test_grey_in_three_channels_gets_the_same_grey():
    result = restored(np.dstack([BLURRED] * 3)).output.pixels
    assert np.array_equal(result, np.dstack([restored(BLURRED).output.pixels] * 3))


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (np.full((480, 640), 128, np.uint8), "no iris"),
        (np.zeros((1, 1), np.uint8), "no iris"),
        (with_noise(np.full((480, 640), 128), 60), "no iris"),
        (lettering(), "no iris"),
        (eye_frame(1, openness=0.05)[0], "no iris"),
        (resized(CLEAN, 20 / TRUTH.limbus.radius), "too small|no iris"),
    ],
)
def test_what_holds_no_iris_to_match_is_refused(frame, reason):
    result = restored(frame)
    assert (result.status, result.output) == ("refused", None)
    assert any(part in result.reason for part in reason.split("|"))


@pytest.mark.parametrize(
    "frame",
    [
        blank_eye(),
        with_noise(blank_eye(), 6),
        Degradation(noise=4, jpeg_quality=75).apply(blank_eye()),
        with_noise(cv2.GaussianBlur(CLEAN, (0, 0), 12), 8),
        resized(with_noise(blank_eye(), 6), 0.5),
    ],
)
def test_an_iris_with_no_texture_comes_back_as_it_was(frame):
    result = restored(frame)
    assert result.status == "unchanged"
    assert "too little texture" in result.reason
    assert np.array_equal(result.output.pixels, frame)


@pytest.mark.parametrize(
    "damage", [np.zeros_like, lambda crop: 255 - crop, lambda crop: np.roll(crop, 60, axis=1)]
)
def test_an_output_that_loses_or_moves_the_iris_is_dropped(damage):
    result = restored(BLURRED, network=lambda crops: list(map(damage, crops)))
    assert result.status == "unchanged"
    assert "no clear iris" in result.reason
    assert np.array_equal(result.output.pixels, BLURRED)


def test_an_iris_that_only_restoring_reveals_is_found(monkeypatch):
    def segment_only_sharp(frame, validate=True):
        if validate and frame is hopeless:
            raise UnusableImageError(NO_IRIS)
        return segment(frame, validate)

    hopeless = BLURRED
    monkeypatch.setattr(ImageData, "as_mode", lambda *_: hopeless)
    monkeypatch.setattr(restoration, "segment", segment_only_sharp)
    details = restored(hopeless).details
    found = details["iris_x"], details["iris_y"], details["iris_radius"]
    assert found == pytest.approx(astuple(TRUTH.limbus), abs=4)
    assert restored(hopeless, network=lambda crops: [crops[0] * 0]).status == "refused"


def test_a_network_is_shown_black_past_the_frames_edge_and_the_output_isnt():
    frame, seen = BLURRED[: round(TRUTH.limbus.y + TRUTH.limbus.radius)], []

    def remember(crops):
        seen.extend(crops)
        return crops

    marked, plain = (
        IrisRestorer(remember, 256, LIMITS, "crop", black_outside)(ImageData(frame)).output.pixels
        for black_outside in (True, False)
    )
    # The crop reaches 1.15 radii from the centre, so 0.15 of its 2.3 radii lie past the edge.
    assert (~seen[0].any(axis=1)).sum() == pytest.approx(256 * 0.15 / 2.3, abs=4)
    assert seen[1].any(axis=1).all()
    is_outside = ~seen[0].any(axis=1)
    assert np.array_equal(marked[is_outside], seen[1][is_outside])
    assert np.array_equal(marked[:200], plain[:200])


def test_a_face_is_no_iris():
    for person in range(12):
        portrait = resize(draw_portrait(0, person, 0).image, 356, 436)
        assert restored(portrait).status == "refused"
