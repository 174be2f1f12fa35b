import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from PIL import Image

from biorestore.face.alignment import CELEBA_WINDOW
from biorestore.images.pixels import ImageData, resize
from biorestore.result import Result, Status
from pipeline.face.datasets.synthetic import draw_portrait
from tests.stand_ins import face_model, face_recognizer

TRIAL = ("trial", "face", "gallery", "probes", "out", "--model", "face.safetensors", "--aligned")
FACES = {name: CELEBA_WINDOW.crop(draw_portrait(0, n, 0).image) for n, name in enumerate("abc")}
# It fails unless it is given RGB at the restored size, and compares mean colours.
MATCHER = """import sys
from PIL import Image, ImageStat
for line in sys.stdin:
    images = [Image.open(name) for name in line.rstrip("\\n").split("\\t")]
    assert {(image.mode, image.size) for image in images} == {("RGB", (128, 128))}
    a, b = (ImageStat.Stat(image).mean for image in images)
    print(-sum(abs(x - y) for x, y in zip(a, b)))
"""


@pytest.fixture(autouse=True)
def _files():
    face_model(), face_recognizer()
    Path("probes").mkdir()
    for name, face in FACES.items():
        Path("gallery", name).mkdir(parents=True)
        Image.fromarray(face).save(f"gallery/{name}/0.png")
        Image.fromarray(resize(face, 32)).save(f"probes/{name}.jpg", quality=95)
    Path("probes/names.csv").write_text("file;person\na.jpg;A\nb.jpg;b\nc.jpg;c\n")


def test_a_restorer_that_gives_everyone_one_face_loses_the_others(biorestore, monkeypatch):
    result = Result(Status.RESTORED, output=ImageData(FACES["a"]))
    monkeypatch.setattr("biorestore.model.Model.restorer", lambda *_, **__: lambda image: result)
    options = "--recognizer", "recognizer.onnx", "--threshold", "0.01", "--json"
    trial = json.loads(biorestore(*TRIAL, *options))
    assert (trial["rescued"], trial["lost"], trial["gallery_people"]) == (0, 2, 3)
    assert [rate["errors"] for rate in trial["false_accepts"].values()] == [0, 2, 2]
    page = Path("out/index.html").read_text()
    assert "Face trial" in page and "3 gallery images of 3 people" in page


def test_a_command_gets_each_probe_at_one_size_before_and_after(biorestore):
    command = shlex.join([sys.executable, "-c", MATCHER])
    trial = json.loads(biorestore(*TRIAL, "--matcher", command, "--json"))
    assert (trial["scores"], trial["statuses"]["restored"]) == ("similarities", 3)
    assert trial["false_rejects"]["before"]["errors"] == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "needs one recogniser"),
        ("--recognizer recognizer.onnx --matcher true", "needs one recogniser"),
        ("--recognizer face.safetensors", "isn't an ONNX model"),
        ("--recognizer recognizer.onnx --threshold 40", "between 0 and 2"),
    ],
)
def test_a_mistake_ends_in_a_sentence_and_writes_nothing(biorestore, options, words):
    assert words in biorestore(*TRIAL, *options.split(), fails=True)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (None, "arrange them as person/file"),
        ("filename,name\nimages/a.jpg,a\n", "give names.csv the columns"),
        ("file,person\na.jpg,a\n", "No file that the CSV lists exists"),
    ],
)
def test_faces_without_names_are_refused(biorestore, table, words):
    Path("probes/names.csv").unlink()
    if table:
        os.renames(Path("probes").rename("images"), "probes/images")
        Path("probes/names.csv").write_text(table)
    assert words in biorestore(*TRIAL, "--recognizer", "recognizer.onnx", fails=True)


def test_only_an_earlier_trials_outputs_are_replaced(biorestore):
    Path("gallery/out").mkdir()
    Path("out").symlink_to("gallery/out")
    command = *TRIAL, "--recognizer", "recognizer.onnx"
    assert biorestore(*command) == biorestore(*command)
    Path("out/summary.txt").write_text("Notes on the door trial: my only copy")
    assert "wasn't written by a trial" in biorestore(*command, fails=True)


def test_a_persons_subfolders_are_theirs(biorestore):
    Path("probes/names.csv").unlink()
    for name, place in zip("abc", ("a/door", "b/door", "c"), strict=True):
        os.renames(f"probes/{name}.jpg", f"probes/export/{place}/1.jpg")
    trial = json.loads(biorestore(*TRIAL, "--recognizer", "recognizer.onnx", "--json"))
    assert trial["false_rejects"]["before"]["attempts"] == 3
