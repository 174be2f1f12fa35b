import shutil
from pathlib import Path

import numpy as np
import pytest

from biorestore.images import bit_depth, decoding
from biorestore.images.record import NOT_AN_ORIGINAL
from pipeline.core import paths
from pipeline.data.manifest import Manifest
from pipeline.iris.stages import capture_crop
from pipeline.site.ingest import inbox as inbox_module
from tests.captures import people, png_of
from tests.files import deep_png, write_restored
from tests.pipeline.site.actions import labels_in_use, run_ingest, statuses
from tests.recipes import tiny_stage
from tests.stand_ins import eye_frame

ANN, BO = people("train", 2)
(VAL,) = people("val", 1)
pytestmark = pytest.mark.usefixtures("new_site")


def restored_png(eye):
    write_restored("restored.png", eye_frame(eye, 9)[0])
    return Path("restored.png").read_bytes()


def test_a_restored_image_is_no_capture_by_hand_or_through_the_inbox():
    by_hand = paths.CAPTURES / ANN / "L/1.png"
    by_hand.parent.mkdir(parents=True)
    by_hand.write_bytes(restored_png(ANN + "L"))
    capture_crop.run(tiny_stage("capture_crop"))
    assert [row.reason for row in Manifest.read(paths.CAPTURE_CROPS).rows] == [NOT_AN_ORIGINAL]
    shutil.rmtree(paths.CAPTURES)
    judged = run_ingest({f"{VAL}/L/1.jpg": restored_png(VAL + "L")}).judged
    assert [(capture.status, capture.reason) for capture in judged] == [
        ("set aside", NOT_AN_ORIGINAL)
    ]


def test_a_restored_image_that_was_once_taken_for_a_capture_is_withdrawn(monkeypatch):
    with monkeypatch.context() as old_release:
        old_release.setattr(decoding, "is_synthesised", lambda _: False)
        run_ingest({f"{ANN}/L/1.png": restored_png(ANN + "L"), f"{ANN}/R/1.png": png_of(ANN + "R")})
    assert len(labels_in_use()) == 2
    run_ingest()
    assert labels_in_use() == [(ANN, "R")]


def test_a_16_bit_capture_that_was_once_misread_is_judged_again_once(monkeypatch):
    frames = {
        f"{ANN}/L/hot.png": eye_frame("a")[0].astype(np.uint16) * 4,
        f"{ANN}/R/hot.png": eye_frame("c")[0].astype(np.uint16) * 64,
    }
    for frame in frames.values():
        frame[0, 0] = 65535
    files = {name: deep_png(frame) for name, frame in frames.items()}
    files[f"{BO}/L/sound.png"] = deep_png(eye_frame("b")[0].astype(np.uint16) * 257)
    files[f"{BO}/R/blurred.png"] = png_of("x", focus=7)
    with monkeypatch.context() as old_release:
        old_release.setattr(bit_depth, "_MAX_HOT_SHARE", 0)
        old_release.setattr(inbox_module, "_READER_VERSION", "")
        run_ingest(files)
    assert sorted(labels_in_use()) == sorted([(ANN, "R"), (BO, "L")])
    assert statuses(run_ingest()) == dict.fromkeys(frames, "good")
    assert not run_ingest().judged
