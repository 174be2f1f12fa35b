import cv2
import numpy as np
import onnxruntime
import pytest

import biorestore
from biorestore.face.alignment import CELEBA_WINDOW
from biorestore.images.pixels import ImageData
from biorestore.iris.geometry import crop_iris
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.inference import load_face_restorer
from pipeline.iris.inference import load_iris_restorer
from pipeline.tracking.export_cache import exported
from tests.recipes import ROOT
from tests.stand_ins import abs_difference, exported_file, eye_frame, face_model, iris_model


@pytest.fixture(scope="module")
def gformer(tmp_path_factory):
    path = tmp_path_factory.mktemp("gformer") / "iris.safetensors"
    return iris_model(path, sample_data=True, channels=3, deconvolution=64)


def session_of(model):
    data = exported(model)
    assert str(ROOT).encode() not in data
    return onnxruntime.InferenceSession(data)


def assert_restores(session, crops, expected):
    for count in (1, 5):
        (restored,) = session.run(None, {"crops": np.array(crops[:count])})
        assert abs_difference(restored, expected[:count]).max() <= 1


def test_gformer_in_onnx_runtime_gives_what_restore_does(gformer):
    model = gformer
    crops = [crop_iris(*eye_frame(eye), 2.3, 256)[0] for eye in range(5)]
    expected = load_iris_restorer(model).network(crops)
    assert abs_difference(expected, crops).mean() > 1
    session = session_of(model)
    assert_restores(session, crops, expected)
    assert "sample data" in session.get_modelmeta().description


def test_the_library_restores_a_frame_that_cuts_the_iris_as_pytorch_does(gformer):
    model = gformer
    sharp, iris = eye_frame(1, 1)
    frame = cv2.GaussianBlur(sharp, (0, 0), 4)[: round(iris.limbus.y + iris.limbus.radius)]
    expected = load_iris_restorer(model)(ImageData(frame)).output.pixels
    assert abs_difference(expected, frame).max() > 5

    result = biorestore.load(exported_file(model, "gformer.onnx")).restore(frame)
    assert abs_difference(result.image, expected).max() <= 1


def test_the_face_model_exports_with_its_renderer():
    model = face_model()
    crops = [CELEBA_WINDOW.crop(draw_portrait(0, n, 0).image, 32) for n in range(5)]
    restorer = load_face_restorer(model, None)
    expected = [restorer(ImageData(crop)).output.pixels for crop in crops]
    assert_restores(session_of(model), crops, expected)
