import numpy as np
import onnxruntime

from pipeline.data.pictures import Picture
from pipeline.export import export
from pipeline.face.portraits import draw_portrait
from pipeline.face.restore import FaceRestorer
from pipeline.face.window import CELEBA_WINDOW
from pipeline.iris.geometry import crop
from pipeline.iris.restore import IrisRestorer
from tests.recipes import ROOT
from tests.stand_ins import face_model, gap, iris_model, shot


def session_of(model):
    data = export(model).graph.SerializeToString()
    assert str(ROOT).encode() not in data
    return onnxruntime.InferenceSession(data)


def check(session, crops, expected):
    for count in (1, 5):
        (given,) = session.run(["restored"], {"crops": np.array(crops[:count])})
        assert gap(given, expected[:count]).max() <= 1


def test_gformer_in_onnx_runtime_gives_what_restore_does():
    model = iris_model(sample_data=True, channels=3)
    crops, restorer = [crop(*shot(eye), 2.3, 256)[0] for eye in range(5)], IrisRestorer(model)
    expected = restorer.restore_crops(crops)
    assert gap(expected, crops).mean() > 1
    session = session_of(model)
    check(session, crops, expected)
    assert "sample data" in session.get_modelmeta().description


def test_the_face_model_exports_with_its_renderer():
    model = face_model(scale=8)
    crops = [CELEBA_WINDOW.cut(draw_portrait(0, n, 0).picture, 16) for n in range(5)]
    restorer = FaceRestorer(model, None)
    check(session_of(model), crops, [restorer(Picture(small)).picture.pixels for small in crops])
