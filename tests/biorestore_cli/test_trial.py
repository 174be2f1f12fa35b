import csv
import json
import shlex
import sys
from functools import cache
from pathlib import Path
from shutil import copy, make_archive

import numpy as np
import pytest
from PIL import Image

from biorestore.images.pixels import ImageData
from biorestore.iris.matchers.iris_code import DEFAULT_THRESHOLD, encode_frame, hamming_distances
from biorestore.result import Result, Status
from pipeline.tools.trial import templates
from tests.files import write_restored
from tests.stand_ins import eye_frame, iris_model, resized

TRIAL = ("trial", "iris", "gallery", "probes", "out", "--model", "iris.safetensors")
# It compares the grey levels in the frames' corners, which no crop of an iris would hold.
MATCHER = """import sys
from PIL import Image
for line in sys.stdin:
    a, b = (Image.open(name).getpixel((0, 0)) for name in line.rstrip("\\n").split("\\t"))
    gap = abs(a - b)
    print({} if a and b else "nan")
"""


@cache
def eye(name, number=0):
    return resized(eye_frame(name, number)[0], 0.6)


def flat(grey, width=8):
    return np.full((8, width), grey, np.uint8)


def save(files):
    for name, pixels in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(name)


def probe_rows():
    with Path("out/probes.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["probe"]: row for row in csv.DictReader(file)}


def matcher(score):
    return "--matcher", shlex.join([sys.executable, "-c", MATCHER.format(score)])


@pytest.fixture(autouse=True)
def _model():
    iris_model()


@pytest.fixture
def trial(biorestore):
    return lambda *options: json.loads(biorestore(*TRIAL, "--json", *options))


@pytest.fixture
def restorer(monkeypatch):
    return lambda restore: monkeypatch.setattr("biorestore.model.Model.restorer", lambda _: restore)


def test_each_kind_of_file_is_counted_or_left_out_with_its_reason(trial):
    save({f"gallery/{name}/L/0.png": eye(name) for name in ("ann", "bo")})
    save({"gallery/cy/L/blank.png": flat(128), "probes/cy/L/1.png": eye("cy")})
    write_restored("gallery/bo/L/restored.png", eye("bo", 2))
    save({"probes/Ann/L/1.png": eye("ann", 1), "probes/Ann/L/copy.bmp": eye("ann")})
    save({"probes/bo/L/blank.png": flat(100), "probes/bo/R/misfiled.bmp": eye("bo")})
    Path("probes/bo/L/cut.png").write_text("half a file")

    result = trial()
    assert {name: row["outcome"] for name, row in probe_rows().items()} == {
        "Ann/L/1.png": "accepted",
        "Ann/L/copy.bmp": "impostor only",
        "bo/L/blank.png": "rejected",
        "bo/L/cut.png": "left out",
        "bo/R/misfiled.bmp": "left out",
        "cy/L/1.png": "impostor only",
    }
    assert probe_rows()["bo/L/blank.png"]["status"] == "refused"
    assert [(row["file"], row["reason"][:8]) for row in result["left_out"]["gallery"]] == [
        ("bo/L/restored.png", "restored"),
        ("cy/L/blank.png", "no iris "),
    ]
    assert result["false_rejects"]["after"]["rate"] == 0.5
    assert result["false_accepts"]["after"]["attempts"] == 5
    assert result["threshold"] == DEFAULT_THRESHOLD and "default" in result["threshold_source"]
    assert any("too few to bound" in note for note in result["notes"])
    assert trial("--threshold", "0.5")["false_accepts"]["before"]["errors"] == 4


def test_one_folder_can_be_both_and_worker_processes_change_no_score(trial, monkeypatch):
    save({f"gallery/{name}/L/{n}.png": eye(name, n) for name in ("ann", "bo") for n in (0, 1)})
    Path("probes").symlink_to("gallery")
    result, rows = trial(), probe_rows()
    assert result["statuses"]["restored"] == 4
    to_other = hamming_distances([encode_frame(eye("bo", 0))], [encode_frame(eye("bo", 1))])
    assert float(rows["bo/L/0.png"]["score_before"]) == pytest.approx(to_other.item(), abs=1e-4)
    monkeypatch.setattr(templates, "_MAX_SERIAL_IMAGES", 0)
    assert trial() == result
    for name, row in probe_rows().items():
        assert float(row["score_after"]) == pytest.approx(
            float(rows[name]["score_after"]), abs=2e-3
        )


def test_one_image_each_of_ten_eyes_sets_a_threshold_that_no_probe_moves(trial):
    save({f"gallery/{n}/L/0.png": eye(n) for n in range(10)})
    save({"probes/0/L/1.png": eye(0, 1)})
    first = trial()
    assert "10 gallery eyes" in first["threshold_source"] and 0.28 < first["threshold"] < 0.42
    save({"probes/1/L/wrong.png": eye(2, 1), "gallery/twin/L/0.png": flat(9)})
    second = trial()
    assert second["threshold"] == first["threshold"]
    assert second["false_accepts"]["before"]["errors"] == 1
    save({"gallery/twin/L/0.png": eye(3, 1)})
    assert "one eye under two names" in trial()["notes"][-1]


@pytest.mark.parametrize(
    ("score", "kind", "threshold", "strict"),
    [("gap", "distances", 49.99999, "0.5"), ("100 - gap", "similarities", 50.00001, "99.5")],
)
def test_an_external_matcher_needs_only_one_gallery_image_of_each_eye(
    trial, restorer, score, kind, threshold, strict
):
    results = {
        160: Result(Status.RESTORED, output=ImageData(flat(51))),
        99: Result.refusal("no iris"),
        100: Result(Status.UNCHANGED, "sharp", ImageData(flat(255))),
    }
    restorer(lambda image: results[image.pixels[0, 0]])
    save({"gallery/a/L/0.png": flat(50), "gallery/b/L/0.png": flat(100)})
    save({"gallery/c/L/0.png": flat(0), "probes/a/L/1.png": flat(160)})
    save({"probes/b/L/1.png": flat(99), "probes/b/L/2.png": flat(100, 9)})
    save({"probes/b/L/3.png": flat(101)})  # The restorer fails on this one.

    result = trial(*matcher(score))
    assert (result["scores"], result["threshold"]) == (kind, threshold)
    assert (result["rescued"], result["lost"], result["gallery_eyes"]) == (1, 2, 2)
    assert [(row["outcome"], row["status"]) for row in probe_rows().values()] == [
        ("rescued", "restored"),
        ("lost", "refused"),
        ("accepted", "unchanged"),
        ("lost", "error"),
    ]
    assert [rate["errors"] for rate in result["false_accepts"].values()] == [1, 1, 2]
    page = Path("out/index.html").read_text()
    assert page.index("<h2>Rescued") < page.index("<h2>Lost") < page.index("<h2>Accepted")
    assert trial(*matcher(score), "--threshold", strict)["false_rejects"]["after"]["errors"] == 3


def test_names_stay_text_and_outputs_among_the_probes_change_nothing(biorestore):
    save({"enrolled/1.png": eye("ann"), "probes/=1+1/L/<img src=x>.png": eye("ann", 1)})
    Path("enrolled/labels.csv").write_text("file,person,eye\n1.png,=1+1,left\n")
    Path("probes/out").mkdir()
    Path("probes/out/notes.txt").write_text("mine")
    Path("out").symlink_to("probes/out")
    command = "trial", "iris", make_archive("g", "zip", "enrolled"), *TRIAL[3:]
    printed = biorestore(*command)
    assert "Rescued: 0. Lost: 0." in printed and "Threshold: 0.378 or less (the default" in printed
    assert biorestore(*command) == printed and Path("out/notes.txt").read_text() == "mine"
    assert probe_rows()["./=1+1/L/<img src=x>.png"]["person"] == "'=1+1"
    page = Path("out/index.html").read_text()
    assert "&lt;img src=x&gt;" in page and "<img src=x>" not in page


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nowhere probes out", "nowhere doesn't exist"),
        ("gallery site out", "site holds no usable image"),
        ("gallery flat out", "In flat: 1.png and the other irises have no identities"),
        ("gallery . out", "gallery is inside ."),
        ("gallery probes probes", "holds inputs"),
        ("gallery probes site", "index.html wasn't written by a trial"),
        ("gallery probes site/index.html/out", "isn't a folder"),
        ("gallery probes out", "can read no iris in the gallery"),
        ("gallery probes out --threshold 40", "between 0 and 0.5"),
        ("gallery probes out --threshold nan", "give a number"),
        ("gallery probes out --matcher no-such-matcher", "no program"),
        ("gallery probes out --matcher false", "ended with status 1: fix it, or leave --matcher"),
    ],
)
def test_a_mistake_ends_in_a_sentence_and_writes_nothing(biorestore, arguments, words):
    save({"gallery/a/L/0.png": flat(50), "probes/a/L/1.png": flat(60), "flat/1.png": flat(60)})
    Path("site").mkdir()
    copy(__file__, "site/index.html")
    assert words in biorestore("trial", "iris", *arguments.split(), *TRIAL[5:], fails=True)
    assert not Path("out").exists()
