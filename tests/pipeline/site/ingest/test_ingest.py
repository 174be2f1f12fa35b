import io
import os
import shutil
import zipfile
from contextlib import chdir
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import dvc  # noqa: F401 (it logs to the stream that it finds on import, which must outlive a test)
import numpy as np
import pytest

from biorestore.images import bit_depth, decoding
from biorestore.images.record import NOT_AN_ORIGINAL
from biorestore.result import Result, Status
from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.core.progress import logging_to
from pipeline.data.manifest import Manifest
from pipeline.iris.params import ExternalMatcherParams, IrisCropParams
from pipeline.iris.stages import capture_crop, crop, sample
from pipeline.site.gate import evidence
from pipeline.site.gate.rules import CHALLENGER
from pipeline.site.ingest import inbox as inbox_module
from pipeline.site.ingest import run as module
from pipeline.site.ingest.drift import measure_drift
from pipeline.site.ingest.run import ingest
from pipeline.site.ledger import mark_decided, read_ledger, write_ledger
from pipeline.workspace.initialization import create_workspace
from pipeline.workspace.params_file import RetrainParams
from pipeline.workspace.remote import set_remote, site_store
from pipeline.workspace.storage import FolderStore, StoredObject
from tests.captures import people, png_of, uploads
from tests.files import deep_png, write_restored
from tests.recipes import TINY, recipe, tiny_stage
from tests.stand_ins import eye_frame

ANN, BO = people("train", 2)
(VAL,) = people("val", 1)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    create_workspace(folder)
    with chdir(folder):
        sample.run(tiny_stage("sample@iris"))
        crop.run(tiny_stage("iris_crop"))
    return folder


@pytest.fixture(autouse=True)
def _workspace(base):
    shutil.copytree(base, ".", symlinks=True, dirs_exist_ok=True)
    Path("inbox").mkdir()


def night(files=(), day=0, inbox=None, **sections):
    inbox, values = inbox or FolderStore(Path("inbox")), recipe(TINY, sections)
    for key, data in dict(files).items():
        inbox.write(key, data)
    today = date(2030, 1, 1) + timedelta(day)
    return ingest(inbox, IrisCropParams.parse(values), RetrainParams.parse(values), today)


def fates(result):
    return {capture.name: capture.status for capture in result.judged}


def in_use():
    return sorted((row.person, row.eye) for row in Manifest.read(paths.CAPTURES).rows)


def test_repeated_renamed_overwritten_and_late_uploads_count_once():
    first, second, third = (png_of(ANN + "L", number) for number in range(3))
    assert fates(night({f"{ANN}/L/1.png": first})) == {f"{ANN}/L/1.png": "good"}
    assert not night().judged
    assert not night({f"{ANN}/L/1.png": first, f"later/{ANN.upper()}/left/a.png": first}).judged
    Path(f"inbox/{ANN}/L/1.png").rename(f"inbox/{ANN}/L/2.png")
    assert not night().judged
    assert len(night({f"{ANN}/L/2.png": second}).judged) == 1
    last = night({f"earlier/{ANN.upper()}/L/0.png": third})
    assert len(last.judged) == 1
    assert in_use() == [(ANN, "L")] * 3

    assert len(last.ledger.new()) == 3
    mark_decided(site_store(), last.ledger.new()[:2])
    assert len(night().ledger.new()) == 1


def test_labels_may_come_later_in_a_list_or_inside_a_zip():
    assert "no identity" in night({"a.png": png_of("a")}).judged[0].reason
    assert not night({"bad.csv": b"file,person,eye\na.png,x,middle\n"}).judged
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(f"{BO}/R/1.png", png_of("b"))
    listed = f"File;Person;Eye\r\na.png;{ANN};L\r\n".encode("utf-8-sig")
    night({"list.csv": listed, "day.zip": packed.getvalue(), "cut.zip": packed.getvalue()[:99]})
    assert in_use() == sorted([(ANN, "L"), (BO, "R")])


def test_unusable_captures_are_set_aside_and_poor_ones_kept_as_probes():
    files = {f"{name}/L/poor.png": png_of(name + "L", focus=7) for name in (ANN, VAL)}
    files |= {f"{ANN}/L/shut.png": png_of("x", openness=0.05), f"{ANN}/L/cut.png": b"\x89PNG"}
    result = night(files)
    assert fates(result) == dict.fromkeys(files, "set aside") | {f"{VAL}/L/poor.png": "poor"}
    assert all(capture.reason for capture in result.judged)
    training = [row.quality for row in Manifest.read(paths.IRIS_CROPS).kept("train")]
    found = {
        s.measure: s
        for s in measure_drift(training, [c.quality for c in result.judged if c.quality])
    }
    assert found["sharpness"].outside == 1
    assert found["sharpness"].new_median < found["sharpness"].training_median
    capture_crop.run(tiny_stage("capture_crop"))
    assert [row.person for row in Manifest.read(paths.CAPTURE_CROPS).left_out()] == [VAL]


def test_a_capture_of_another_eye_is_set_aside_until_its_label_is_mended():
    stray = {f"{BO}/L/stray.png": png_of(ANN + "L", 7)}
    first = night(uploads([ANN, BO], range(2)) | stray)
    assert [c.name for c in first.judged if not c.in_use] == [*stray]

    base_frame = next(paths.SAMPLE.glob("iris/001/L/*.jpg")).read_bytes()
    strays = {f"{BO}/R/stray{n}.png": png_of(ANN + "R", 7 + n) for n in range(4)}
    second = night(strays | {f"{BO}/R/base.jpg": base_frame})
    owners = {capture.reason for capture in second.judged}
    assert owners == {f"mislabelled: it matches {eye}" for eye in (f"{ANN}/R", "S2001/L")}

    night({f"{ANN}/L/mended.png": stray.popitem()[1]})
    assert in_use().count((ANN, "L")) == 3


def test_an_enrolment_image_that_is_sent_again_is_no_new_capture():
    enrolled = Manifest.read(paths.IRIS_CROPS).kept("train")[0].source
    result = night({enrolled: (paths.SAMPLE / "iris" / enrolled).read_bytes()})
    assert fates(result) == {enrolled: "surplus"} and not result.ledger.new()


def test_an_eye_keeps_a_few_captures_and_renews_them_slowly():
    def arrives(numbers, day):
        files = {f"{ANN}/L/{n}.png": png_of(ANN + "L", n) for n in numbers}
        ledger = night(files, day, retrain={"per_eye": 2}).ledger
        assert len(list(paths.CAPTURES.iterdir())) == 3
        return sorted(capture.name[-5] for capture in ledger.captures.values() if capture.in_use)

    assert arrives([0, 1, 2], day=0) == arrives([3], day=29) == ["0", "1"]
    assert arrives([4], day=30)[1] == "4"


def test_a_run_that_dies_loses_nothing_and_another_workspace_carries_on(monkeypatch, base):
    remote, inbox = str(Path("remote").resolve()), FolderStore(Path("inbox").resolve())
    set_remote(remote)
    night(uploads([ANN], [0]))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(module, "save_ledger", lambda *_: 1 / 0)
        night(uploads([BO], [0]))
    with chdir(shutil.copytree(base, "other", symlinks=True)):
        set_remote(remote)
        assert len(night(inbox=inbox).judged) == 2
    assert not night().judged
    assert len(in_use()) == 4


def test_two_runs_never_overwrite_each_others_ledger():
    night()
    ledger, tag = read_ledger(site_store())
    night(uploads([ANN], [0]))
    with pytest.raises(TransientError):
        write_ledger(site_store(), ledger, tag)


def test_a_key_is_never_a_path(tmp_path):
    class Bucket:
        keys = (f"../../{ANN}/L/a.png", f"{tmp_path}/escaped/{ANN}/R/b.png", r"..\..\c.png")

        def list(self):
            return [StoredObject(key, "tag", 1, 0) for key in self.keys]

        def read(self, key):
            return png_of(key), "tag"

    night(inbox=Bucket())
    assert in_use() == [(ANN, "R")]
    assert not Path("escaped").exists()
    assert {len(path.name) for path in paths.CAPTURES.iterdir()} == {64, len("manifest.parquet")}


def test_captures_are_cropped_without_being_located_again(monkeypatch):
    night(uploads([ANN, BO], [0]))
    monkeypatch.delattr("pipeline.iris.datasets.screening.segment")
    capture_crop.run(tiny_stage("capture_crop"))
    rows = Manifest.read(paths.CAPTURE_CROPS).kept("train")
    assert (len(rows), len({row.shard for row in rows})) == (4, 2)


def test_splits_never_move_and_a_users_own_file_is_never_removed():
    night(uploads([ANN], [0]))
    with pytest.raises(UserError, match="for ever"):
        night(iris_crop={"val_fraction": 0.3})
    (mine := paths.CAPTURES / "mine.png").touch()
    with pytest.raises(UserError, match="inbox"):
        night()
    assert mine.exists()


def test_no_upload_stops_the_nights_after_it():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a.png", bytes(1000))
    files = {
        f"{n}.zip": packed.getvalue()[:n] + packed.getvalue()[n + 1 :] for n in range(0, 150, 7)
    }
    files |= {f"{name}.csv": f"file,person,eye\na.png,{name},L".encode() for name in (ANN, BO)}
    files |= {"a.png": png_of("a"), "zeros.csv": bytes(200_000), os.fsdecode(b"caf\xe9.png"): b""}
    result = night(files | uploads([ANN], [0]))
    assert "different identities" in next(c.reason for c in result.judged if c.name == "a.png")
    assert len(night(uploads([BO], [0])).ledger.new()) == 4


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
    judged = night({f"{VAL}/L/1.jpg": restored_png(VAL + "L")}).judged
    assert [(capture.status, capture.reason) for capture in judged] == [
        ("set aside", NOT_AN_ORIGINAL)
    ]


def test_a_restored_image_that_was_once_taken_for_a_capture_is_withdrawn(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(decoding, "is_synthesised", lambda _: False)
        night({f"{ANN}/L/1.png": restored_png(ANN + "L"), f"{ANN}/R/1.png": png_of(ANN + "R")})
    assert len(in_use()) == 2
    night()
    assert in_use() == [(ANN, "R")]


def test_a_deep_capture_that_was_once_misread_is_judged_again_once(monkeypatch):
    frames = {
        f"{ANN}/L/hot.png": eye_frame("a")[0].astype(np.uint16) * 4,
        f"{ANN}/R/hot.png": eye_frame("c")[0].astype(np.uint16) * 64,
    }
    for frame in frames.values():
        frame[0, 0] = 65535
    files = {name: deep_png(frame) for name, frame in frames.items()}
    files[f"{BO}/L/sound.png"] = deep_png(eye_frame("b")[0].astype(np.uint16) * 257)
    files[f"{BO}/R/blurred.png"] = png_of("x", focus=7)
    with monkeypatch.context() as earlier:
        earlier.setattr(bit_depth, "_MAX_HOT_SHARE", 0)
        earlier.setattr(inbox_module, "_READER", "")
        night(files)
    assert sorted(in_use()) == sorted([(ANN, "R"), (BO, "L")])
    assert fates(night()) == dict.fromkeys(frames, "good")
    assert not night().judged


def test_mending_a_label_clears_the_captures_that_it_blamed():
    night({f"{BO}/L/0.png": png_of(ANN + "L", 0)})
    assert fates(night({f"{ANN}/L/1.png": png_of(ANN + "L", 1)})) == {f"{ANN}/L/1.png": "set aside"}
    Path(f"inbox/{BO}/L/0.png").rename(f"inbox/{ANN}/L/0.png")
    night()
    assert in_use() == [(ANN, "L")] * 2


def test_strays_take_no_place_from_an_eyes_own_captures():
    night(uploads([BO], [0]))
    strays = {f"{ANN}/L/0{n}.png": png_of(BO + "L", 5 + n) for n in range(2)}
    night(strays | uploads([ANN], [1, 2]), retrain={"per_eye": 2})
    assert in_use().count((ANN, "L")) == 2


def test_the_gate_probes_real_base_data_and_poor_captures_and_counts_refusals(monkeypatch):
    night(uploads([VAL], range(2)) | {f"{VAL}/L/poor.png": png_of(VAL + "L", 5, focus=7)})
    capture_crop.run(tiny_stage("capture_crop"))
    restorers = {
        CHALLENGER: lambda picture: Result(Status.UNCHANGED, image=picture),
        "refusing": lambda _: Result.refusal("no"),
    }
    restorers[CHALLENGER].restore_crops = list
    monkeypatch.setattr(evidence, "load_iris_restorer", lambda model: restorers[model.name])
    models = {name: SimpleNamespace(name=name) for name in restorers}
    no_matcher = ExternalMatcherParams.parse(recipe())
    assert (
        not evidence.gather_evidence(models, "paper", no_matcher).matchers[0].groups["base"].any()
    )
    base = Manifest.read(paths.IRIS_CROPS)
    replace(base, is_sample=False).write(paths.IRIS_CROPS)
    (scores,) = evidence.gather_evidence(models, "paper", no_matcher).matchers
    assert scores.groups["site"].sum() == 5
    assert scores.groups["base"].sum() >= len(base.kept("val")) - 2 > 0
    none, idle, refusing = scores.arms.values()
    assert none.margin.mean() > 0.1 > none.false_accepts.mean()
    assert np.array_equal(idle.margin, none.margin)
    assert not (refusing.margin.any() or refusing.true_accepts.any())


def splits_of_captures():
    capture_crop.run(tiny_stage("capture_crop"))
    return sorted((row.person, row.split) for row in Manifest.read(paths.CAPTURE_CROPS).kept())


@pytest.mark.parametrize("apart", [False, True])
def test_a_new_name_for_a_known_person_brings_their_other_eye_into_no_other_split(apart):
    night({f"{VAL}/L/0.png": png_of(VAL + "L")})
    other_eye, log = {f"{BO}/R/0.png": png_of(VAL + "R")}, []
    if apart:
        night(other_eye)
    with logging_to(log.append):
        night(other_eye | {f"{BO}/L/1.png": png_of(VAL + "L", 1)})
    night({f"{BO}/R/1.png": png_of(VAL + "R", 1)})
    assert splits_of_captures() == [(VAL, "val")]
    assert f"Left out {BO!r} (train): the same person as {VAL!r} (val)." in log

    night({f"{BO}/L/2.png": png_of(BO + "L")})  # So that one file was mislabelled, and no more.
    assert splits_of_captures() == sorted([(VAL, "val"), *[(BO, "train")] * 3])


def test_a_mislabelled_first_capture_costs_only_itself():
    night(uploads([VAL], [0]))
    night({f"{BO}/L/0.png": png_of(VAL + "L", 1), f"{BO}/R/0.png": png_of(BO + "R")})
    assert splits_of_captures() == sorted([(BO, "train"), *[(VAL, "val")] * 2])


def test_captures_give_way_to_a_person_who_is_enrolled_later_under_another_name():
    night(uploads([BO], [0]))
    for side in "LR":
        (folder := paths.SAMPLE / "iris" / VAL / side).mkdir(parents=True)
        (folder / "1.png").write_bytes(png_of(BO + side, 1))
    crop.run(tiny_stage("iris_crop"))
    assert not splits_of_captures()
