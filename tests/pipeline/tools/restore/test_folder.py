"""Files and folders, with a restorer that inverts its image and refuses a black one."""

import base64
import hashlib
import json
import os
import re
import tracemalloc
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from biorestore.images.pixels import from_png
from biorestore.model import Model
from biorestore.model_info import ModelInfo
from biorestore.result import Result, Status
from pipeline.core.errors import UserError
from pipeline.tools.restore.folder import RestoreJob
from pipeline.tools.restore.page import clear_page, write_page
from tests.files import deep_png, write_images
from tests.stand_ins import results

MODEL = ModelInfo("face", "model", "5" * 64, "Trained on sample data.", 4)
OTHER_MODEL = ModelInfo("face", "model", "6" * 64, "", 4)


def invert(image):
    if not image.pixels.any():
        return Result.refusal("black")
    return Result(Status.RESTORED, output=replace(image, pixels=255 - image.pixels))


@dataclass(frozen=True)
class StandIn:
    """A `ModelSource`, whose model reads and records as every model does."""

    restore: object = invert
    info: ModelInfo = MODEL
    max_processes: int = 1
    runtime: str = "onnx"

    def load(self):
        model = Model(self.info, None)
        model.restorer = lambda *_: self.restore
        return model


@pytest.fixture
def run():
    def run(source="in", destination="out", options=(), **model):
        job = RestoreJob.checked(Path(source), Path(destination))
        run.summary = job.run(StandIn(**model), **dict(options))
        return results(destination)

    return run


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_every_input_gets_an_output_of_its_own(run):
    names = ["a.png", "a.BMP", "A.tif", "a.BMP.png", "x/a.png", "y/a.png", "虹膜 1.PNG", "b.bmp"]
    write_images("in", *names, "b.png/c.png")
    rows = run()
    assert rows.keys() == {*names, "b.png/c.png"}
    assert len({row["output"].casefold() for row in rows.values()}) == len(rows)
    assert rows["x/a.png"]["output"] == "x/a.png"
    for name, row in rows.items():
        original = np.array(Image.open(Path("in", name)))
        assert np.array_equal(Image.open(Path("out", row["output"])), 255 - original)


def test_an_output_records_its_origin_and_is_the_same_alone(run):
    write_images("in", "a.bmp", "b.bmp")
    row = run()["b.bmp"]
    notes = Image.open("out/b.png").text
    record = json.loads(notes["biorestore"])
    source = hashlib.sha256(Path("in/b.bmp").read_bytes())
    assert record["input_sha256"] == row["input_sha256"] == source.hexdigest()
    assert (record["model_sha256"], record["synthesised"]) == ("5" * 64, True)
    assert all("sample data" in text for text in (row["warning"], notes["Description"]))
    run("in/b.bmp", "alone")
    assert Path("alone/b.png").read_bytes() == Path("out/b.png").read_bytes()
    assert "already restored" in run("out", "again")["b.png"]["reason"]


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_the_output_has_the_inputs_channels(run, mode):
    image = Image.merge(mode, [Image.linear_gradient("L").rotate(90 * n) for n in range(len(mode))])
    image.save("a.png", icc_profile=b"a profile")
    run("a.png")
    output = Image.open("out/a.png")
    assert (output.mode, output.info["icc_profile"]) == (mode, b"a profile")
    alpha = np.array([band == "A" for band in mode])
    before, after = np.atleast_3d(image), np.atleast_3d(output)
    assert np.array_equal(after, np.where(alpha, before, 255 - before))


@pytest.mark.parametrize(
    "chunks",
    [
        {"gAMA": (100_000).to_bytes(4), "cHRM": (30_000).to_bytes(4) * 8},
        {"sRGB": b"\1"},
        {"cICP": bytes([9, 16, 0, 1])},
    ],
)
def test_the_output_is_shown_in_the_inputs_colours(run, chunks):
    Path("a.png").write_bytes(deep_png(np.full((4, 4, 3), 40_000), **chunks))
    run("a.png")
    output = Path("out/a.png").read_bytes()
    assert all(name.encode() + data in output for name, data in chunks.items())


def test_linked_folders_are_restored_once_and_a_pipe_is_an_error(run):
    write_images("in", "day/a.png")
    Path("in/alias").symlink_to("day")
    Path("in/up").symlink_to("..")
    os.mkfifo("in/pipe.png")
    with Path("in/vast.png").open("wb") as file:
        file.truncate(2**30 + 1)
    rows = run()
    assert {name: row["status"] for name, row in rows.items()} == {
        "day/a.png": "restored",
        "pipe.png": "error",
        "vast.png": "refused",
    }
    assert "1024 MiB" in rows["vast.png"]["reason"]


def test_a_bad_file_stops_nothing(run):
    write_images("in", "crash.png", "good.png", size=(9, 9))
    write_images("in", "crash.png", size=(7, 7))
    for name in ("empty.jpg", "phone.heic", "notes.txt", "._good.png"):
        Path("in", name).touch()
    Path("in/gone.png").symlink_to("nowhere")
    Path("in/loop").symlink_to(".")
    Image.new("1", (10_001, 10_000)).save("in/huge.png")
    Path(os.fsdecode(b"in/\xff.png")).write_bytes(Path("in/good.png").read_bytes())
    rows = run(restore=lambda image: image.pixels[8] is None or invert(image))
    assert {name: row["status"] for name, row in rows.items()} == {
        **dict.fromkeys(["crash.png", "empty.jpg", "phone.heic", "gone.png"], "error"),
        **dict.fromkeys(["good.png", r"./\udcff.png"], "restored"),
        "huge.png": "refused",
    }
    assert all(bool(row["reason"]) != bool(row["output"]) for row in rows.values())


def test_names_stay_text_in_a_spreadsheet_and_paths_for_a_program(run):
    write_images("in", "=1+1.png", "@a.png", "-b/c.png", "+d.png", '\t"e",f.png')
    rows = run()
    assert len(rows) == 5
    for name, row in rows.items():
        assert name[0] == row["output"][0] == "."
        assert Path("in", name).exists() and Path("out", row["output"]).exists()


def test_a_refusal_removes_the_earlier_output(run):
    write_images("in", "a.png")
    run()
    rows = run(restore=lambda _: Result.refusal("stricter"), info=OTHER_MODEL)
    assert rows["a.png"]["status"] == "refused"
    assert not Path("out/a.png").exists()


def test_a_second_run_does_only_what_is_missing_changed_or_failed(run):
    write_images("in", *(f"{name}.bmp" for name in ("done", "deleted", "cut", "edited", "twin")))
    Image.new("L", (9, 9)).save("in/refused.png")
    Path("in/late.png").write_text("half a file")
    first = run()
    Path("out/deleted.png").unlink()
    Path("out/cut.png").write_bytes((whole := Path("out/cut.png").read_bytes())[:-20])
    Path("out/edited.png").unlink()
    write_images("in", "edited.bmp", "late.png", "twin.tif", size=(7, 7))
    Path("out/results.csv").write_text("")
    with Path("out/.biorestore-finished.jsonl").open("a") as log:
        log.write('\n{"name": "cut short by a power c')

    second = run()
    assert run.summary.skipped == 2 and Path("out/cut.png").read_bytes() == whole
    assert all(second[name] == first[name] for name in ("done.bmp", "refused.png", "deleted.bmp"))
    assert all(Path("out", row["output"]).exists() for row in second.values())
    assert second["twin.bmp"]["output"] == "twin.bmp.png"
    assert run(restore=None) == second and run.summary.skipped == 8
    for change in ({"options": {"aligned": True}}, {"info": OTHER_MODEL}, {"runtime": "gpu"}):
        run(), run(**change)
        assert run.summary.skipped == 0


def test_the_page_shows_both_pictures_and_names_stay_text(run):
    write_images("in", "<script>.tif", "b.bmp")
    Path("in/c.png").write_text("no image")
    run()
    page = write_page(Path("in"), Path("out"), run.summary.first_rows, 500, False).read_text()
    before, after, *others = (
        from_png(base64.b64decode(text)) for text in re.findall('base64,([^"]+)', page)
    )
    assert np.array_equal(before, Image.open("in/<script>.tif"))
    assert np.array_equal(after, 255 - before) and len(others) == 2
    assert "<script>" not in page and "not a readable image" in page and "first 3 of 500" in page
    clear_page(Path("out"), for_another=False)
    assert not Path("out/before-and-after.html").exists()
    Path("out/before-and-after.html").write_text("my own")
    clear_page(Path("out"), for_another=False)
    with pytest.raises(UserError, match="wasn't written by biorestore"):
        clear_page(Path("out"), for_another=True)


def test_another_inputs_output_is_kept(run):
    write_images(".", "ann/1.png", "bob/1.png")
    run("ann")
    anns = Path("out/1.png").read_bytes()
    assert run("bob")["1.png"]["status"] == "error"
    assert Path("out/1.png").read_bytes() == anns


def test_an_output_folder_among_the_inputs_is_not_read_again(run):
    write_images("in", "a.png", "z/b.png")
    assert run("in", "in/out").keys() == run("in", "in/out").keys() == {"a.png", "z/b.png"}


@pytest.mark.parametrize(
    ("source", "destination", "name"),
    [
        ("in/a.png", "in", "a.png"),
        ("in", ".", "in/a.png"),
        ("in", "linked", "in/a.png"),
        ("in", "own", "a.png"),
    ],
)
def test_no_file_of_the_users_is_overwritten(run, source, destination, name):
    write_images(".", "in/a.png", "in/in/a.png", "own/a.png")
    Path("linked").mkdir()
    Path("linked/in").symlink_to("../in/in")
    before = contents("in") | contents("own")
    assert run(source, destination)[name]["status"] == "error"
    assert before.items() <= (contents("in") | contents("own")).items()


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        ("in", "in/../in", "holds inputs"),
        (".", "in", "holds inputs"),
        ("in", "a.png", "must be a folder"),
        ("in", "scores", "wasn't written by biorestore"),
        ("in", "busy", "Another restore"),
        ("scores", "out", "holds no PNG"),
        ("missing", "out", "doesn't exist"),
    ],
)
def test_a_wrong_path_is_named(run, source, destination, message):
    write_images("in", "a.png")
    Path("scores").mkdir()
    Path("scores/results.csv").write_text("name,score\n")
    with FileLock("busy/.biorestore.lock"), pytest.raises(UserError, match=message):
        run(source, destination)


def test_no_image_stays_in_memory_after_its_turn(run):
    write_images("in", *(f"{n}.bmp" for n in range(30)), size=(300, 300))
    held = []

    def watch(image):
        held.append(tracemalloc.get_traced_memory()[0])
        return invert(image)

    tracemalloc.start()
    run(restore=watch)
    tracemalloc.stop()
    assert held[-1] - held[3] < 3 * 300**2
