import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from pipeline.data.manifest import ManifestRow
from pipeline.face.evaluation.identity import Gallery, measure_identity
from pipeline.face.evaluation.recognizers import CommandRecognizer
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.matcher_command import MatcherCommand

# A face is one grey level, and a black one can't be read.
MATCHER = """import sys
from PIL import Image
for line in sys.stdin:
    a, b = (Image.open(name).getpixel((0, 0)) for name in line.rstrip("\\n").split("\\t"))
    print({} abs(a - b) if a and b else "nan")
"""


def measured(people, gallery, probes, training=(250,), sign="+"):
    command = shlex.join([sys.executable, "-c", MATCHER.format(sign)])
    recognizer = CommandRecognizer(MatcherCommand(command, ""), Path.cwd())
    recognizer.calibrate([(np.full((2, 2), grey, np.uint8), None) for grey in (10, 90)])

    def templates(greys):
        return [recognizer.template(np.full((2, 2), grey, np.uint8), None) for grey in greys]

    rows = [ManifestRow(str(n), person=person, key=str(n)) for n, person in enumerate(people)]
    enrolled = Gallery(rows, len(probes), templates(gallery), templates(training))
    results = measure_identity(
        recognizer, enrolled, {"": templates(probes)}, Bootstrap(people[: len(probes)], 40)
    )
    return {name: estimate.value for name, estimate in results[""].items()}


@pytest.mark.parametrize("sign", ["+", "-"])
def test_without_labels_a_probe_is_matched_with_its_original(sign):
    results = measured("abcd", [10, 50, 100, 200], [12, 90, 104, 0], sign=sign)
    assert results == pytest.approx(
        {
            "rank_1": 2 / 4,
            "failed": 1 / 4,
            "distance": (2 + 40 + 4) / 3,
            "mutual_distance": (78 + 14 + 14) / 3,
            "training_distance": (238 + 160 + 146) / 3,
        }
    )


def test_with_labels_a_probes_own_original_earns_nothing():
    results = measured("abcab", [10, 100, 200, 20, 240], [10, 100, 200])
    assert (results["rank_1"], results["distance"]) == (0.5, (10 + 140) / 2)
