"""Locating, screening and matching, on drawn eyes whose circles and identities are known."""

import math

import cv2
import numpy as np
import pytest

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import from_png, to_png
from biorestore.iris.matchers.iris_code import IrisCode, encode, encode_frame, hamming_distances
from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE
from biorestore.iris.normalization import NormalizedIris, normalize
from biorestore.iris.segmentation import segment
from pipeline.core.seeds import rng_for
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import Entry
from pipeline.data.sources import SourceFile
from pipeline.iris.datasets.screening import screen_and_crop
from pipeline.iris.params import IrisCropParams
from tests.recipes import recipe
from tests.stand_ins import eye_frame, resized


@pytest.mark.parametrize(("scale", "gain"), [(0.3, 1), (0.5, 0.4), (1, 1), (2.5, 1.3)])
def test_circles_are_found_at_any_size_and_exposure(scale, gain):
    for eye in range(4):
        frame, truth = eye_frame(eye)
        found, truth = (
            segment(cv2.convertScaleAbs(resized(frame, scale), alpha=gain), validate=False),
            truth.scaled(scale),
        )
        for ours, true in ((found.pupil, truth.pupil), (found.limbus, truth.limbus)):
            assert math.dist(vars(ours).values(), vars(true).values()) < 0.05 * truth.limbus.radius


@pytest.mark.parametrize(
    "frame", [np.full((240, 320), 128), rng_for(0).integers(256, size=(240, 320)), np.eye(8)]
)
def test_no_iris_is_found_where_there_is_none(frame):
    with pytest.raises(UnusableImageError):
        segment(frame.astype(np.uint8), validate=False)


def test_an_eye_matches_itself_and_no_other():
    probes, gallery = ([encode_frame(eye_frame(eye, n)[0]) for eye in range(6)] for n in (0, 1))
    scores = hamming_distances([*probes, None], gallery)
    impostors = scores[:6][~np.eye(6, dtype=bool)]
    assert scores.diagonal().max() + 0.05 < impostors.min() < impostors.max() < 0.52
    assert (scores[6] == FAILURE_DISTANCE).all()


def test_a_tilted_head_still_matches():
    code = encode_frame(eye_frame(0)[0])
    slightly, far = (IrisCode(np.roll(code.bits, columns, axis=1)) for columns in (4, 30))
    same, tilted, unrelated = hamming_distances([code, slightly, far], [code])[:, 0]
    assert same == tilted < 0.1 < 0.4 < unrelated


def test_what_is_masked_does_not_reach_the_code():
    sheet = normalize(*eye_frame(0))
    visible = sheet.visible & (np.arange(sheet.visible.shape[1]) > 60)
    painted = np.where(visible, sheet.texture, 255)
    one, other = (encode(NormalizedIris(texture, visible)) for texture in (sheet.texture, painted))
    assert np.array_equal(one.bits, other.bits)
    assert not one.bits[:, :30].any()


def test_a_lowered_lid_is_masked():
    wide, narrow = (normalize(*eye_frame(1, openness=share)).visible for share in (1, 0.7))
    top, side = np.s_[:, 176:208], np.s_[:16, :8]
    assert narrow[top].mean() < wide[top].mean() - 0.2
    assert narrow[side].mean() > 0.8


def screened(frame, tmp_path):
    (tmp_path / "eye.png").write_bytes(to_png(frame))
    entry = Entry(ManifestRow("eye.png"), SourceFile("eye.png", str(tmp_path / "eye.png")))
    return screen_and_crop(IrisCropParams.parse(recipe()), entry)


def test_a_good_capture_is_cropped_about_its_iris(tmp_path):
    limbus = segment(from_png(screened(eye_frame(2)[0], tmp_path)[1]["png"])).limbus
    assert (limbus.x, limbus.y, limbus.radius) == pytest.approx((127.5, 127.5, 256 / 2.3), abs=3)


def test_poor_captures_are_left_out_with_their_reason(tmp_path):
    assert "blurred" in screened(eye_frame(2, focus=5)[0], tmp_path)[0].reason
    assert "too small" in screened(resized(eye_frame(2)[0], 0.35), tmp_path)[0].reason
    assert screened(eye_frame(2, openness=0.05)[0], tmp_path)[0].status == "rejected"
