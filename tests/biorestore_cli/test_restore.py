import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from biorestore import load
from models.iris.gformer import Gformer, GformerConfig
from pipeline.training.weights import load_weights, save_weights
from tests.stand_ins import exported_file, eye_frame, face_model, iris_model, results

WORKSPACE_MODEL = "weights/iris_adapt.safetensors"


@pytest.fixture(autouse=True)
def _frames():
    Path("in").mkdir()
    Image.fromarray(eye_frame(1)[0]).save("in/sharp.png")
    Image.fromarray(cv2.GaussianBlur(eye_frame(1, 1)[0], (0, 0), 4)).save(
        "in/blurred.jpg", quality=95
    )
    Image.new("L", (640, 480), 128).save("in/grey.bmp")


def test_each_frame_gets_a_status_and_only_an_error_fails_the_run(biorestore):
    iris_model(WORKSPACE_MODEL, sample_data=True)
    assert "1 restored, 1 unchanged, 1 refused, 0 error" in biorestore(
        "restore", "iris", "in", "out"
    )
    assert WORKSPACE_MODEL in biorestore.stderr and "sample data" in biorestore.stderr
    assert sorted(path.name for path in Path("out").glob("*.png")) == ["blurred.png", "sharp.png"]
    assert not json.loads(Image.open("out/sharp.png").text["biorestore"])["synthesised"]

    Path("in/a.png").write_text("no image")
    iris_model("real.safetensors")
    biorestore("restore", "iris", "in", "out", "--model", "real.safetensors", "--crops", fails=True)
    assert "sample data" not in biorestore.stderr
    assert [row["status"] for row in results().values()] == [
        "error",
        "restored",
        "refused",
        "unchanged",
    ]
    assert Image.open("out/blurred.png").size == (256, 256)


def test_every_core_and_every_form_of_the_model_give_the_librarys_pixels(biorestore, monkeypatch):
    monkeypatch.setattr("pipeline.tools.model_source.cpu_count", lambda: 2)
    for number in range(14):
        shutil.copy("in/blurred.jpg", f"in/{number:02}.jpg")
    model = load(exported_file(iris_model(), "iris.onnx"))
    biorestore("restore", "iris", "in", "out", "--model", "iris.onnx")
    assert list(results()) == sorted(path.name for path in Path("in").iterdir())
    expected = model.restore("in/blurred.jpg")
    assert Path("out/13.png").read_bytes() == expected.to_png()
    printed = biorestore("restore", "iris", "in", "out", "--model", "iris.onnx", "--page")
    assert "Skipped 17" in printed and "15 restored" in printed
    assert Path("out/before-and-after.html").read_text().count("<img") == 33

    biorestore("restore", "iris", "in/blurred.jpg", "one", "--model", "iris.safetensors")
    assert np.array_equal(Image.open("one/blurred.png"), expected.image)
    monkeypatch.setattr("pipeline.tools.model_source.has_gpu", lambda: True)  # So PyTorch runs it.
    biorestore("restore", "iris", "in/blurred.jpg", "two", "--model", "iris.safetensors")
    assert np.abs(np.array(Image.open("two/blurred.png"), int) - expected.image).max() <= 2


def test_a_failed_download_leaves_earlier_outputs(biorestore, monkeypatch, dead_address):
    monkeypatch.setattr("biorestore.face.detection._DETECTOR_URL", dead_address)
    command = "restore", "face", "in/sharp.png", "out", "--model", face_model().file
    biorestore(*command, "--aligned")
    assert "Couldn't download" in biorestore(*command, fails=True)
    assert Path("out", results()["sharp.png"]["output"]).is_file()


def test_a_single_files_status_and_reason_are_printed(biorestore):
    iris_model(WORKSPACE_MODEL)
    printed = biorestore("restore", "iris", "in/grey.bmp", "out")
    assert printed.startswith(f"Status: refused\nReason: {results()['grey.bmp']['reason']}\n")
    assert "Status" not in biorestore("restore", "iris", "in", "out")


def test_match_tells_eyes_apart_and_names_a_restored_image(biorestore):
    Image.fromarray(eye_frame(2)[0]).save("other.png")
    Image.fromarray(cv2.GaussianBlur(eye_frame(2)[0], (0, 0), 7)).save("hazy.png")
    biorestore("restore", "iris", "in/blurred.jpg", "out", "--model", iris_model().file)

    def match(*arguments):
        return json.loads(biorestore("match", "in/sharp.png", *arguments, "--json"))

    same, other = match("out/blurred.png"), match("other.png")
    assert same["distance"] < same["threshold"] < other["distance"]
    assert (same["match"], other["match"]) == (True, False)
    assert (same["restored"], other["restored"]) == (["out/blurred.png"], [])
    assert match("other.png", "--threshold", "0.5")["match"]
    assert "by chance" in biorestore("match", "out/blurred.png", "hazy.png", fails=True)
    assert "in/grey.bmp: no iris" in biorestore("match", "other.png", "in/grey.bmp", fails=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("restore iris in out", "biorestore init"),
        ("restore iris in out --model nothing", "There is no nothing"),
        ("restore iris in out --model in/sharp.png", "no biorestore weights"),
        ("restore iris in out --model face.safetensors", "restores the face"),
        ("restore iris in out --model bare.safetensors", "iris_adapt"),
        ("restore iris in out --model models:/gformer@champion", "no models:/gformer@champion"),
        ("restore face in out --model face.safetensors --scale 8", "enlarges 4x"),
        ("export iris iris.safetensors --model iris.safetensors", "ending in .onnx"),
    ],
)
def test_a_wrong_model_ends_in_a_sentence_and_writes_nothing(biorestore, command, message):
    face_model()
    network = load_weights(iris_model().file, Gformer, GformerConfig)
    save_weights(Path("bare.safetensors"), network, sample_data=False)
    assert message in biorestore(*command.split(), fails=True)
    assert not Path("out").exists()


def test_a_server_that_is_down_is_never_taken_for_no_champion(
    biorestore, monkeypatch, dead_address
):
    iris_model(WORKSPACE_MODEL)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", dead_address)
    assert "MLFLOW_TRACKING_URI" in biorestore("restore", "iris", "in", "out", fails=True)
