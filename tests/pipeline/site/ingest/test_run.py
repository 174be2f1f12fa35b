import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.manifest import Manifest
from pipeline.iris.stages import capture_crop
from pipeline.site.ingest import run as ingest_run
from pipeline.site.ingest.drift import measure_drift
from pipeline.workspace.remote import set_remote
from pipeline.workspace.storage import FolderStore
from tests.captures import people, png_of, uploads
from tests.pipeline.site.actions import labels_in_use, run_ingest, statuses
from tests.recipes import tiny_stage

ANN, BO = people("train", 2)
(VAL,) = people("val", 1)
pytestmark = pytest.mark.usefixtures("new_site")


def test_unusable_captures_are_set_aside_and_poor_ones_kept_as_probes():
    files = {f"{name}/L/poor.png": png_of(name + "L", focus=7) for name in (ANN, VAL)}
    files |= {f"{ANN}/L/shut.png": png_of("x", openness=0.05), f"{ANN}/L/cut.png": b"\x89PNG"}
    result = run_ingest(files)
    assert statuses(result) == dict.fromkeys(files, "set aside") | {f"{VAL}/L/poor.png": "poor"}
    assert all(capture.reason for capture in result.judged)
    training = [row.quality for row in Manifest.read(paths.IRIS_CROPS).kept("train")]
    drifts = {
        drift.measure: drift
        for drift in measure_drift(
            training, [capture.quality for capture in result.judged if capture.quality]
        )
    }
    assert drifts["sharpness"].outside == 1
    assert drifts["sharpness"].new_median < drifts["sharpness"].training_median
    capture_crop.run(tiny_stage("capture_crop"))
    assert [row.person for row in Manifest.read(paths.CAPTURE_CROPS).left_out()] == [VAL]


def test_an_enrolment_image_that_is_sent_again_is_no_new_capture():
    enrolled = Manifest.read(paths.IRIS_CROPS).kept("train")[0].source
    result = run_ingest({enrolled: (paths.SAMPLE / "iris" / enrolled).read_bytes()})
    assert statuses(result) == {enrolled: "surplus"} and not result.ledger.new()


def test_an_eye_keeps_a_few_captures_and_renews_them_slowly():
    def kept_after(numbers, day):
        files = {f"{ANN}/L/{n}.png": png_of(ANN + "L", n) for n in numbers}
        ledger = run_ingest(files, day, retrain={"per_eye": 2}).ledger
        assert len(list(paths.CAPTURES.iterdir())) == 3
        return sorted(capture.name[-5] for capture in ledger.captures.values() if capture.in_use)

    assert kept_after([0, 1, 2], day=0) == kept_after([3], day=29) == ["0", "1"]
    assert kept_after([4], day=30)[1] == "4"


def test_a_run_that_dies_loses_nothing_and_another_workspace_carries_on(
    monkeypatch, base_workspace
):
    remote, inbox = str(Path("remote").resolve()), FolderStore(Path("inbox").resolve())
    set_remote(remote)
    run_ingest(uploads([ANN], [0]))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ingest_run, "save_ledger", lambda *_: 1 / 0)
        run_ingest(uploads([BO], [0]))
    with chdir(shutil.copytree(base_workspace, "other", symlinks=True)):
        set_remote(remote)
        assert len(run_ingest(inbox=inbox).judged) == 2
    assert not run_ingest().judged
    assert len(labels_in_use()) == 4


def test_captures_are_cropped_without_being_segmented_again(monkeypatch):
    run_ingest(uploads([ANN, BO], [0]))
    monkeypatch.delattr("pipeline.iris.datasets.screening.segment")
    capture_crop.run(tiny_stage("capture_crop"))
    rows = Manifest.read(paths.CAPTURE_CROPS).kept("train")
    assert (len(rows), len({row.shard for row in rows})) == (4, 2)


def test_splits_never_move_and_a_users_own_file_is_never_removed():
    run_ingest(uploads([ANN], [0]))
    with pytest.raises(UserError, match="for ever"):
        run_ingest(iris_crop={"val_fraction": 0.3})
    (own_file := paths.CAPTURES / "mine.png").touch()
    with pytest.raises(UserError, match="inbox"):
        run_ingest()
    assert own_file.exists()


def test_a_capture_that_only_just_passes_screening_is_still_out_of_focus():
    frames = {f"{VAL}/L/{n}.png": png_of(VAL + "L", n, focus=5) for n in range(6)}
    captures = run_ingest(frames).judged
    borderline = [capture for capture in captures if 0.35 <= capture.quality["sharpness"] < 0.4]
    assert {(capture.status, capture.reason) for capture in borderline} == {
        ("poor", "out of focus")
    }


def test_sharpness_isnt_compared_with_the_releases_other_measure():
    released = {"radius": 100, "sharpness": 0.9}
    today = {"radius": 50, "sharpness": 0.5, "texture": 1}
    assert [drift.measure for drift in measure_drift([released], [today])] == ["radius"]
