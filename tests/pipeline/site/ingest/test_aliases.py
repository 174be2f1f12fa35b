import pytest

from pipeline.core import paths
from pipeline.core.progress import logging_to
from pipeline.data.manifest import Manifest
from pipeline.iris.stages import capture_crop, crop
from tests.captures import people, png_of, uploads
from tests.pipeline.site.actions import run_ingest
from tests.recipes import tiny_stage

_, BO = people("train", 2)
(VAL,) = people("val", 1)
pytestmark = pytest.mark.usefixtures("new_site")


def splits_of_captures():
    capture_crop.run(tiny_stage("capture_crop"))
    return sorted((row.person, row.split) for row in Manifest.read(paths.CAPTURE_CROPS).kept())


@pytest.mark.parametrize("in_separate_runs", [False, True])
def test_a_new_name_for_a_known_person_brings_their_other_eye_into_no_other_split(in_separate_runs):
    run_ingest({f"{VAL}/L/0.png": png_of(VAL + "L")})
    other_eye, log = {f"{BO}/R/0.png": png_of(VAL + "R")}, []
    if in_separate_runs:
        run_ingest(other_eye)
    with logging_to(log.append):
        run_ingest(other_eye | {f"{BO}/L/1.png": png_of(VAL + "L", 1)})
    run_ingest({f"{BO}/R/1.png": png_of(VAL + "R", 1)})
    assert splits_of_captures() == [(VAL, "val")]
    assert f"Left out {BO!r} (train): the same person as {VAL!r} (val)." in log

    run_ingest({f"{BO}/L/2.png": png_of(BO + "L")})  # BO has a left eye after all.
    assert splits_of_captures() == sorted([(VAL, "val"), *[(BO, "train")] * 3])


def test_a_mislabelled_first_capture_costs_only_itself():
    run_ingest(uploads([VAL], [0]))
    run_ingest({f"{BO}/L/0.png": png_of(VAL + "L", 1), f"{BO}/R/0.png": png_of(BO + "R")})
    assert splits_of_captures() == sorted([(BO, "train"), *[(VAL, "val")] * 2])


def test_captures_give_way_to_a_person_who_is_enrolled_later_under_another_name():
    run_ingest(uploads([BO], [0]))
    for side in "LR":
        (folder := paths.SAMPLE / "iris" / VAL / side).mkdir(parents=True)
        (folder / "1.png").write_bytes(png_of(BO + side, 1))
    crop.run(tiny_stage("iris_crop"))
    assert not splits_of_captures()
