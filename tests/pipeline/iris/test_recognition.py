"""Locating, screening and matching, on drawn eyes whose circles and identities are known."""

import math

import cv2
import numpy as np
import pytest

from pipeline.data.images import UnusableImageError, from_png, to_png
from pipeline.data.manifest import Row
from pipeline.data.sources import SourceFile
from pipeline.data.survey import Entry
from pipeline.iris.locate import locate
from pipeline.iris.matcher import FAILED, IrisCode, distances, encode, find_code
from pipeline.iris.params import IrisCrop
from pipeline.iris.screen import screen_and_crop
from pipeline.iris.unwrap import UnwrappedIris, unwrap
from pipeline.seeds import generator_of
from tests.recipes import recipe
from tests.stand_ins import resized, shot


@pytest.mark.parametrize(("scale", "gain"), [(0.3, 1), (0.5, 0.4), (1, 1), (2.5, 1.3)])
def test_circles_are_found_at_any_size_and_exposure(scale, gain):
    for eye in range(4):
        frame, truth = shot(eye)
        found, truth = (
            locate(cv2.convertScaleAbs(resized(frame, scale), alpha=gain)),
            truth.scaled(scale),
        )
        for ours, true in ((found.pupil, truth.pupil), (found.limbus, truth.limbus)):
            assert math.dist(vars(ours).values(), vars(true).values()) < 0.05 * truth.limbus.radius


@pytest.mark.parametrize(
    "frame", [np.full((240, 320), 128), generator_of(0).integers(256, size=(240, 320)), np.eye(8)]
)
def test_no_iris_is_found_where_there_is_none(frame):
    with pytest.raises(UnusableImageError):
        locate(frame.astype(np.uint8))


def test_an_eye_matches_itself_and_no_other():
    probes, gallery = ([find_code(shot(eye, n)[0]) for eye in range(6)] for n in (0, 1))
    scores = distances([*probes, None], gallery)
    impostors = scores[:6][~np.eye(6, dtype=bool)]
    assert scores.diagonal().max() + 0.05 < impostors.min() < impostors.max() < 0.52
    assert (scores[6] == FAILED).all()


def test_a_tilted_head_still_matches():
    code = find_code(shot(0)[0])
    slightly, far = (IrisCode(np.roll(code.bits, columns, axis=1)) for columns in (4, 30))
    same, tilted, unrelated = distances([code, slightly, far], [code])[:, 0]
    assert same == tilted < 0.1 < 0.4 < unrelated


def test_what_is_masked_does_not_reach_the_code():
    sheet = unwrap(*shot(0))
    visible = sheet.visible & (np.arange(sheet.visible.shape[1]) > 60)
    painted = np.where(visible, sheet.texture, 255)
    one, other = (encode(UnwrappedIris(texture, visible)) for texture in (sheet.texture, painted))
    assert np.array_equal(one.bits, other.bits)
    assert not one.bits[:, :30].any()


def test_a_lowered_lid_is_masked():
    wide, narrow = (unwrap(*shot(1, openness=share)).visible for share in (1, 0.7))
    top, side = np.s_[:, 176:208], np.s_[:16, :8]
    assert narrow[top].mean() < wide[top].mean() - 0.2
    assert narrow[side].mean() > 0.8


def screened(frame, tmp_path):
    (tmp_path / "eye.png").write_bytes(to_png(frame))
    entry = Entry(Row("eye.png"), SourceFile("eye.png", str(tmp_path / "eye.png")))
    return screen_and_crop(IrisCrop.parse(recipe()), entry)


def test_a_good_capture_is_cropped_about_its_iris(tmp_path):
    limbus = locate(from_png(screened(shot(2)[0], tmp_path)[1]["png"])).limbus
    assert (limbus.x, limbus.y, limbus.radius) == pytest.approx((127.5, 127.5, 256 / 2.3), abs=3)


def test_poor_captures_are_left_out_with_their_reason(tmp_path):
    assert "blurred" in screened(shot(2, focus=5)[0], tmp_path)[0].reason
    assert "too small" in screened(resized(shot(2)[0], 0.35), tmp_path)[0].reason
    assert screened(shot(2, openness=0.05)[0], tmp_path)[0].status == "rejected"
