import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from biorestore.face.alignment import aligned_landmarks
from biorestore.images.pixels import ImageData, resize, to_png
from biorestore.result import Result, Status
from pipeline.data.manifest import ManifestRow
from pipeline.data.shards import Shards, write_shards
from pipeline.face.datasets.landmarks import LANDMARK_COLUMNS
from pipeline.face.evaluation import conditions_report
from pipeline.face.evaluation.conditions import evaluate_conditions
from pipeline.face.evaluation.identity import enrol
from pipeline.face.evaluation.recognizers import EmbeddingRecognizer, load_embedder
from pipeline.face.evaluation.skin_tone import typology_angle
from tests.prepared import run
from tests.stand_ins import face_model, face_recognizer

LANDMARKS = aligned_landmarks(128, 128)
LIGHT, DARK = (230, 190, 165), (70, 45, 32)


def face(skin, seed):
    pattern = resize(np.random.default_rng(seed).integers(0, 24, (6, 6), np.uint8), 128)
    return (np.array(skin) - 12 + pattern[..., None]).astype(np.uint8)


@pytest.fixture
def faces():
    geometry = dict(zip(LANDMARK_COLUMNS, LANDMARKS.ravel().tolist(), strict=True))
    samples = [
        (
            ManifestRow(str(n), person=str(n), key=str(n), split="test", geometry=geometry),
            {"png": to_png(face(DARK if n % 3 == 0 else LIGHT, n))},
        )
        for n in range(15)
    ]
    write_shards(Path("faces"), samples, is_sample=True).write(Path("faces"))
    return Shards(Path("faces"), "test")


def test_the_typology_angle_is_read_on_the_cheeks():
    image = np.zeros((128, 128, 3), np.uint8)
    image[75:97, 35:93] = 200, 150, 120  # In CIELAB, L is 66.1 and b is 23.1.
    assert typology_angle(image, LANDMARKS) == pytest.approx(34.9, abs=0.5)
    assert np.isnan(typology_angle(np.full_like(image, 150), LANDMARKS))


def test_refusals_and_harm_are_counted_by_skin_tone_and_named_in_the_verdict(faces):
    def unfair(image):
        """Refuses dark faces, and turns the others upside down."""
        if image.pixels.mean() < 100:
            return Result.refusal("no face found")
        turned = Image.fromarray(image.pixels).rotate(180)
        return Result(Status.RESTORED, output=ImageData(resize(np.array(turned), 128)))

    recognizer = EmbeddingRecognizer("stand-in", load_embedder(face_recognizer()))
    identity = recognizer, enrol(recognizer, faces, 15, faces)
    results = evaluate_conditions(faces, 15, {4: unfair, 8: unfair}, identity, 100)
    light, dark = results.skin_tones
    assert [(one.key, one.faces) for one in (light, dark)] == [("light", 10), ("dark", 5)]
    assert [dark.measures[name].value for name in ("refused", "worse", "camera_gain")] == [1, 0, 0]
    assert [light.measures[name].value for name in ("refused", "worse")] == [0, 1]
    clean = results.conditions[0]
    assert clean.rates["refused"].value == pytest.approx(1 / 3)
    assert (
        clean.by_method["bicubic"]["rank_1"].value == 1 > clean.by_method["sam3d"]["rank_1"].value
    )
    assert conditions_report.verdict(results).count("clearly worse in 32 px, clean") == 2

    unjudged = evaluate_conditions(faces, 2, {4: unfair, 8: unfair}, None, 100)
    assert "Identity wasn't measured" in conditions_report.verdict(unjudged)
    assert unjudged.skin_tones == []


@pytest.mark.parametrize("judge", ["recognizer", "matcher"])
def test_the_stage_reports_identity_by_either_kind_of_recogniser(trainable, judge):
    for scale in (4, 8):
        face_model(f"weights/face_train_x{scale}.safetensors", scale)
    same_file = "for line in open(0): print(len({open(f, 'rb').read() for f in line.split()}))"
    judges = {
        "recognizer": str(face_recognizer().resolve()),
        "matcher": shlex.join([sys.executable, "-c", same_file]),
    }
    run("face_evaluate", "judged", face_evaluate={judge: judges[judge]})
    metrics = json.loads(Path("reports/face/metrics.json").read_text())
    assert metrics["sharp"]["rank_1"] == 1
    gains = [condition["gain"]["psnr"] for condition in metrics["cameras"].values()]
    headline = json.loads(Path("reports/face/headline.json").read_text())
    assert headline == pytest.approx({"psnr_gain": sum(gains) / len(gains)}, abs=1e-4)
    assert metrics["cameras"]["jpeg_50_32"]["bicubic"]["distance"] > metrics["sharp"]["distance"]
    assert "its own sharp original" in Path("reports/face/index.html").read_text()
