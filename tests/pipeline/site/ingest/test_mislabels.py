from pathlib import Path

import pytest

from biorestore.iris.matchers.iris_code import encode_frame
from pipeline.core import paths
from pipeline.site.ingest.mislabels import PEERS_PER_EYE, matching_other_eyes
from tests.captures import people, png_of, uploads
from tests.pipeline.site.actions import (
    labels_in_use,
    run_ingest,
    statuses,
)
from tests.stand_ins import eye_frame

ANN, BO = people("train", 2)
pytestmark = pytest.mark.usefixtures("new_site")


def test_one_eye_sent_equally_often_under_two_names_is_trusted_under_neither():
    ann, bo, each = ("ann", "L"), ("bo", "L"), PEERS_PER_EYE + 2
    code = encode_frame(eye_frame("one eye")[0])
    owners = matching_other_eyes([(ann, code)] * each + [(bo, code)] * each, known=[])
    assert owners == [bo] * each + [ann] * each


def test_a_capture_of_another_eye_is_set_aside_until_its_label_is_corrected():
    stray = {f"{BO}/L/stray.png": png_of(ANN + "L", 7)}
    first = run_ingest(uploads([ANN, BO], range(2)) | stray)
    assert [capture.name for capture in first.judged if not capture.in_use] == [*stray]

    base_frame = next(paths.SAMPLE.glob("iris/001/L/*.jpg")).read_bytes()
    strays = {f"{BO}/R/stray{n}.png": png_of(ANN + "R", 7 + n) for n in range(4)}
    second = run_ingest(strays | {f"{BO}/R/base.jpg": base_frame})
    owners = {capture.reason for capture in second.judged}
    assert owners == {f"mislabelled: it matches {eye}" for eye in (f"{ANN}/R", "S2001/L")}

    run_ingest({f"{ANN}/L/corrected.png": stray.popitem()[1]})
    assert labels_in_use().count((ANN, "L")) == 3


def test_correcting_a_label_clears_the_captures_that_were_set_aside_for_matching_it():
    run_ingest({f"{BO}/L/0.png": png_of(ANN + "L", 0)})
    assert statuses(run_ingest({f"{ANN}/L/1.png": png_of(ANN + "L", 1)})) == {
        f"{ANN}/L/1.png": "set aside"
    }
    Path(f"inbox/{BO}/L/0.png").rename(f"inbox/{ANN}/L/0.png")
    run_ingest()
    assert labels_in_use() == [(ANN, "L")] * 2


def test_strays_take_no_place_from_an_eyes_own_captures():
    run_ingest(uploads([BO], [0]))
    strays = {f"{ANN}/L/0{n}.png": png_of(BO + "L", 5 + n) for n in range(2)}
    run_ingest(strays | uploads([ANN], [1, 2]), retrain={"per_eye": 2})
    assert labels_in_use().count((ANN, "L")) == 2
