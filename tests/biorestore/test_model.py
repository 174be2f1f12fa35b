"""The Python API, on exported stand-in models."""

import io
import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image

import biorestore
from biorestore import Circle, Iris, UserError
from biorestore.face import detection
from biorestore.images.pixels import ImageData, resize
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.inference import load_face_restorer
from tests.recipes import ROOT
from tests.stand_ins import abs_difference, exported_file, eye_frame, face_model, iris_model

SHARP, IRIS = eye_frame(1, 1)
BLURRED = cv2.GaussianBlur(SHARP, (0, 0), 4)
PORTRAIT = draw_portrait(0, 1, 0)


@pytest.fixture
def irises():
    return biorestore.load(exported_file(iris_model(), "iris.onnx"))


@pytest.fixture
def faces():
    return biorestore.load(exported_file(face_model(), "face.onnx"))


def saved(image, name, **options):
    image.save(name, **options)
    return name


def test_every_form_of_an_image_gives_the_same_result(irises):
    expected = irises.restore(BLURRED)
    assert expected.status == "restored" and abs_difference(expected.image, BLURRED).max() > 2
    assert abs(expected.iris.limbus.x - IRIS.limbus.x) < 4
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    sideways = saved(Image.fromarray(np.rot90(BLURRED)), "sideways.png", exif=exif)
    path = saved(Image.fromarray(BLURRED), "frame.bmp")
    for image in (
        path,
        Path(path),
        Path(path).read_bytes(),
        io.BytesIO(Path(path).read_bytes()),
        Image.open(path),
        Image.open(sideways),
        BLURRED[..., None],
        np.asfortranarray(BLURRED),
        BLURRED.astype(np.uint16) << 4,  # From a 12-bit camera.
        Image.fromarray(BLURRED.astype(np.uint16) << 8),
    ):
        assert np.array_equal(irises.restore(image).image, expected.image)
    with_alpha = irises.restore(np.dstack([BLURRED] * 3 + [np.full_like(BLURRED, 200)])).image
    assert np.array_equal(with_alpha[..., 1], expected.image) and (with_alpha[..., 3] == 200).all()


def test_the_callers_image_is_neither_changed_nor_shared(irises):
    for original in (SHARP, BLURRED):
        frame = original.copy()
        irises.restore(frame).image[:] = 0
        assert np.array_equal(frame, original)
    keyed = Image.open(saved(Image.fromarray(BLURRED), "keyed.png", transparency=7))
    assert irises.restore(keyed).image.shape[2] == 2 and keyed.info["transparency"] == 7


def test_saving_replaces_an_output_but_never_an_original(irises):
    original = Path(saved(Image.fromarray(BLURRED), "capture.png")).read_bytes()
    result = irises.restore("capture.png")
    with pytest.raises(UserError, match="so it stays"):
        result.save("capture.png")
    assert Path("capture.png").read_bytes() == original
    irises.restore(SHARP).save("output.png")
    result.save("output.png")
    assert Path("output.png").read_bytes() == result.to_png()


def test_an_image_that_cant_be_restored_has_a_status_and_no_output(irises):
    irises.restore(BLURRED).save("restored.png")
    for image, status, reason in (
        (np.full((480, 640), 128, np.uint8), "refused", "no iris"),
        (b"not an image", "error", "not a readable image"),
        (np.zeros((0, 0), np.uint8), "error", "empty"),
        (np.broadcast_to(np.uint8(0), (10_001, 10_000)), "refused", "100 megapixels"),
        ("restored.png", "refused", "already restored"),
        (Image.open("restored.png").copy(), "refused", "already restored"),
    ):
        result = irises.restore(image)
        assert (result.status, result.image) == (status, None) and reason in result.reason
        with pytest.raises(UserError, match=reason):
            result.to_png()


@pytest.mark.parametrize(
    ("image", "options", "words"),
    [
        (BLURRED / 255, {}, "float64"),
        (np.stack([BLURRED] * 3), {}, r"shape \(3, 480, 640\)"),
        (None, {}, "NoneType is no image"),  # What cv2.imread returns for a wrong path.
        (BLURRED, {"aligned": True}, "iris model"),
        (BLURRED, {"iris": Iris(IRIS.limbus, IRIS.pupil)}, "pupil inside the limbus"),
        (BLURRED, {"iris": IRIS.moved(900, 0)}, "640x480"),
        (BLURRED, {"iris": Iris(IRIS.pupil, Circle(np.nan, 0, 90))}, "is no iris"),
    ],
)
def test_a_programs_mistake_is_raised(irises, image, options, words):
    with pytest.raises(UserError, match=words):
        irises.restore(image, **options)


def test_given_circles_choose_the_eye(irises):
    both = np.hstack([BLURRED, BLURRED])
    for shift, untouched in ((0, np.s_[:, 640:]), (640, np.s_[:, :640])):
        result = irises.restore(both, iris=IRIS.moved(shift, 0))
        assert result.iris == IRIS.moved(shift, 0)
        change = abs_difference(result.image, both)
        assert change.any() and not change[untouched].any()
    assert "too small" in irises.restore(BLURRED, iris=IRIS.scaled(0.02)).reason
    hough = Iris(Circle(*np.uint16([60, 90, 30])), Circle(*np.uint16([62, 90, 100])))
    assert '"iris_x": 62.0' in json.dumps(irises.restore(BLURRED[150:, 250:], iris=hough).details)


def test_a_face_of_any_size_gets_what_pytorch_gives(faces):
    in_pytorch = load_face_restorer(face_model(), None)
    for width, height in ((22, 27), (44, 54), (111, 136)):  # The last is over `render_size`.
        photograph, landmarks = resize(PORTRAIT.image, width, height), PORTRAIT.landmarks
        landmarks = landmarks * width / PORTRAIT.image.shape[1]
        result = faces.restore(photograph, landmarks=landmarks.tolist())
        expected = in_pytorch(ImageData(photograph), landmarks)
        assert result.status == "restored" and result.face_boxes == expected.face_boxes
        assert abs_difference(result.image, expected.image).max() <= 1
        assert abs_difference(result.image, resize(photograph, 4 * width, 4 * height)).max() > 5


@pytest.mark.parametrize(
    ("landmarks", "words"),
    [
        (PORTRAIT.landmarks.T, r"\(5, 2\)"),
        (PORTRAIT.landmarks / 218, "in pixels"),
        (PORTRAIT.landmarks + 500, "in pixels"),
        (PORTRAIT.landmarks[[1, 0, 2, 4, 3]], "swapped"),
    ],
)
def test_landmarks_in_another_convention_are_refused(faces, landmarks, words):
    with pytest.raises(UserError, match=words):
        faces.restore(PORTRAIT.image, landmarks=landmarks)


def test_threads_get_what_one_thread_gets(irises, faces):
    work = [(irises, np.roll(BLURRED, 9 * n, 1), {}) for n in range(4)]
    work += [(faces, resize(PORTRAIT.image, 20 + 5 * n), {"aligned": True}) for n in range(4)]

    def restore(job):
        return job[0].restore(job[1], **job[2]).to_png()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(restore, work * 2)) == [*map(restore, work)] * 2


def test_no_two_threads_share_a_face_detector(monkeypatch):
    monkeypatch.setattr(detection, "_this_thread", threading.local())
    monkeypatch.setattr(cv2, "FaceDetectorYN", type("", (), {"create": lambda *_: object()}))
    mine = detection._load_detector(Path("yunet"))
    with ThreadPoolExecutor(1) as other:
        assert other.submit(detection._load_detector, Path("yunet")).result() is not mine
    assert detection._load_detector(Path("yunet")) is mine


def test_match_knows_a_result_for_a_restored_image(irises):
    restored, enrolled = irises.restore(BLURRED), eye_frame(1)[0]
    same, other = irises.match(restored, enrolled), biorestore.match(restored, eye_frame(2)[0])
    assert same and not other and same.distance < same.threshold < other.distance
    assert same.restored == ["the first image"]
    with pytest.raises(UserError, match="by chance"):
        biorestore.match(restored, restored)


def with_metadata(file, **changes):
    graph = onnx.load(file)
    entries = {entry.key: entry.value for entry in graph.metadata_props} | changes
    onnx.helper.set_model_props(graph, {k: v for k, v in entries.items() if v is not None})
    onnx.save(graph, "changed.onnx")
    return "changed.onnx"


def test_a_file_that_load_cant_use_is_named(irises, faces):
    Path("cut.onnx").write_bytes(Path("iris.onnx").read_bytes()[:9999])
    Path("empty.onnx").touch()
    for file in ("cut.onnx", "empty.onnx", "iris.safetensors"):
        with pytest.raises(UserError, match=f"{file} isn't a whole model"):
            biorestore.load(file)
    with pytest.raises(UserError, match="later biorestore"):
        biorestore.load(with_metadata("iris.onnx", format="3"))
    with pytest.raises(UserError, match="export its weights again"):
        biorestore.load(with_metadata("face.onnx", format=None, scale=None))


def test_a_models_own_threshold_and_warning_travel_with_it(irises):
    model = biorestore.load(with_metadata("iris.onnx", threshold="0.499", warning="Drawn eyes."))
    assert model.match(SHARP, eye_frame(2)[0]) and not irises.match(SHARP, eye_frame(2)[0])
    record = json.loads(Image.open(io.BytesIO(model.restore(BLURRED).to_png())).text["biorestore"])
    assert (record["warning"], record["model_sha256"]) == ("Drawn eyes.", iris_model().sha256)


def test_the_readmes_example_runs_without_pytorch_beside_a_users_own_packages(irises):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for package in ("models", "pipeline"):
        Path(package).mkdir()
        Path(package, "__init__.py").write_text(f"raise RuntimeError('The wrong {package}.')")
    Image.fromarray(BLURRED).save("probe.png")
    Image.fromarray(eye_frame(1)[0]).save("enrolled.png")
    script = example + "import sys; assert 'torch' not in sys.modules"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}  # It comes after the current folder.
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split()[0] == "restored" and "True" in printed
    assert np.array_equal(Image.open("restored.png"), irises.restore(BLURRED).image)
