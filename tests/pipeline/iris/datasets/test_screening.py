"""Screening and cropping of training captures."""

import pytest

from biorestore.images.pixels import from_png, to_png
from biorestore.iris.segmentation import segment
from pipeline.data.manifest import ManifestRow
from pipeline.data.scan import Entry
from pipeline.data.sources import SourceFile
from pipeline.iris.datasets.screening import screen_and_crop
from pipeline.iris.params import IrisCropParams
from tests.recipes import recipe
from tests.stand_ins import eye_frame, resized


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
