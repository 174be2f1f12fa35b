import numpy as np
import onnxruntime

from biorestore.face.alignment import CELEBA_WINDOW
from biorestore.images.pixels import ImageData
from biorestore.iris.geometry import crop_iris
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.inference import load_face_restorer
from pipeline.iris.inference import load_iris_restorer
from pipeline.tracking.onnx_export import export_onnx
from tests.recipes import ROOT
from tests.stand_ins import abs_difference, eye_frame, face_model, iris_model


def session_of(model):
    data = export_onnx(model).graph.SerializeToString()
    assert str(ROOT).encode() not in data
    return onnxruntime.InferenceSession(data)


def check(session, crops, expected):
    for count in (1, 5):
        (given,) = session.run(["restored"], {"crops": np.array(crops[:count])})
        assert abs_difference(given, expected[:count]).max() <= 1


def test_gformer_in_onnx_runtime_gives_what_restore_does():
    model = iris_model(sample_data=True, channels=3)
    crops, restorer = (
        [crop_iris(*eye_frame(eye), 2.3, 256)[0] for eye in range(5)],
        load_iris_restorer(model),
    )
    expected = restorer.network(crops)
    assert abs_difference(expected, crops).mean() > 1
    session = session_of(model)
    check(session, crops, expected)
    assert "sample data" in session.get_modelmeta().description


def test_the_face_model_exports_with_its_renderer():
    model = face_model(scale=8)
    crops = [CELEBA_WINDOW.cut(draw_portrait(0, n, 0).image, 16) for n in range(5)]
    restorer = load_face_restorer(model, None)
    check(session_of(model), crops, [restorer(ImageData(small)).image.pixels for small in crops])
