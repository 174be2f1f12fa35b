import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest

from biorestore.face.alignment import CELEBA_WINDOW
from biorestore.images.pixels import ImageData
from biorestore.iris.geometry import crop_iris
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.inference import load_face_restorer
from pipeline.iris.inference import load_iris_restorer
from pipeline.tracking.onnx_export import export_onnx
from tests.recipes import ROOT
from tests.stand_ins import abs_difference, eye_frame, face_model, iris_model

USERS_PROGRAM = """
import sys
from dataclasses import fields

import numpy as np
import onnxruntime

from biorestore.images.pixels import ImageData
from biorestore.iris.quality import QualityLimits
from biorestore.iris.restoration import IrisRestorer

session = onnxruntime.InferenceSession("gformer.onnx")
metadata = session.get_modelmeta().custom_metadata_map
limits = QualityLimits(**{f.name: float(metadata[f.name]) for f in fields(QualityLimits)})

def network(crops):
    return list(session.run(["restored"], {"crops": np.array(crops)})[0])

restorer = IrisRestorer(
    network, session.get_inputs()[0].shape[-1], limits, "frame", metadata["black_outside"] == "true"
)
np.save("restored.npy", restorer(ImageData(np.load("frame.npy"))).image.pixels)
assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def gformer(tmp_path_factory):
    """A model, and its export."""
    model = iris_model(
        tmp_path_factory.mktemp("gformer") / "iris.safetensors",
        sample_data=True,
        channels=3,
        deconvolution=64,
    )
    return model, export_onnx(model)


def session_of(exported):
    data = exported.graph.SerializeToString()
    assert str(ROOT).encode() not in data
    return onnxruntime.InferenceSession(data)


def assert_restores(session, crops, expected):
    for count in (1, 5):
        (restored,) = session.run(["restored"], {"crops": np.array(crops[:count])})
        assert abs_difference(restored, expected[:count]).max() <= 1


def test_gformer_in_onnx_runtime_gives_what_restore_does(gformer):
    model, exported = gformer
    crops = [crop_iris(*eye_frame(eye), 2.3, 256)[0] for eye in range(5)]
    expected = load_iris_restorer(model).network(crops)
    assert abs_difference(expected, crops).mean() > 1
    session = session_of(exported)
    assert_restores(session, crops, expected)
    assert "sample data" in session.get_modelmeta().description


def test_the_library_restores_a_frame_without_pytorch_beside_a_users_own_packages(gformer):
    model, exported = gformer
    sharp, iris = eye_frame(1, 1)
    frame = cv2.GaussianBlur(sharp, (0, 0), 4)[: round(iris.limbus.y + iris.limbus.radius)]
    expected = load_iris_restorer(model)(ImageData(frame)).image.pixels
    assert abs_difference(expected, frame).max() > 5

    for package in ("models", "pipeline"):
        Path(package).mkdir()
        Path(package, "__init__.py").write_text(f"raise RuntimeError('The wrong {package}.')")
    exported.save(Path("gformer.onnx"))
    np.save("frame.npy", frame)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}  # It comes after the current folder.
    subprocess.run([sys.executable, "-c", USERS_PROGRAM], env=environment, check=True)
    assert abs_difference(np.load("restored.npy"), expected).max() <= 1


def test_the_face_model_exports_with_its_renderer():
    model = face_model(scale=8)
    crops = [CELEBA_WINDOW.crop(draw_portrait(0, n, 0).image, 16) for n in range(5)]
    restorer = load_face_restorer(model, None)
    expected = [restorer(ImageData(crop)).image.pixels for crop in crops]
    assert_restores(session_of(export_onnx(model)), crops, expected)
