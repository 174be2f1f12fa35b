import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from biorestore.iris.matchers.iris_code import CERTAIN_MATCH
from pipeline.core.errors import UserError
from pipeline.data.manifest import ManifestRow
from pipeline.iris.evaluation.external_matcher import ExternalMatcher, _RankScale
from pipeline.iris.params import ExternalMatcherParams
from pipeline.metrics.verification import VerificationProtocol

FILES = [Path(name) for name in ("a 1", "a 2", "b 1", "b 2")]
ROWS = [ManifestRow(file.name, key=file.name, person=file.name[0]) for file in FILES]
SAME = "line[0] == line.split('\\t')[1][0]"


def calibrated(script, minutes=1):
    words = [sys.executable, "-c", f"import sys, time\nfor line in sys.stdin: {script}"]
    matcher = ExternalMatcher(ExternalMatcherParams(command=shlex.join(words), minutes=minutes))
    matcher.calibrate(FILES, VerificationProtocol(ROWS, ROWS))
    return matcher


@pytest.mark.parametrize("score", [f"900 if {SAME} else 3", f"0.1 if {SAME} else 0.5"])
def test_a_similarity_and_a_distance_come_out_alike(score):
    matcher = calibrated(f"print('nan' if line[0] == 'c' else {score}, end='\\r\\n')")
    table = matcher.distances([FILES[0], None, Path("c")], FILES[1:3])
    assert table.ravel().tolist() == pytest.approx([0.225, 0.45, 1, 1, 1, 1])


@pytest.mark.parametrize("transform", [np.exp, lambda x: -expit(x), lambda x: 5 - x])
def test_only_the_order_of_the_scores_matters(transform):
    random = np.random.default_rng(0)
    impostor, genuine = random.normal(0, 2, 5000), random.normal(14, 4, 500)
    plain, transformed = (
        _RankScale.fit(-1, impostor, genuine),
        _RankScale.fit(
            np.sign(transform(0) - transform(1)), transform(impostor), transform(genuine)
        ),
    )
    for scores in (impostor, genuine):
        assert transformed(transform(scores)) == pytest.approx(plain(scores), abs=1e-3)
    assert plain(impostor).min() > CERTAIN_MATCH > np.median(plain(genuine))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("sys.exit(3)", "ended with status 3"),
        ("print('match')", "neither a number nor nan"),
        ("print(1); break", "printed 1 for 16"),
        ("print(1)", "doesn't tell"),
        ("print('nan')", "doesn't tell"),
        ("time.sleep(60)", "longer than own_matcher.minutes"),
    ],
)
def test_a_failure_names_its_cause(script, cause):
    with pytest.raises(UserError, match=cause):
        calibrated(script, minutes=0.01 if "sleep" in script else 1)


def test_a_missing_program_is_named():
    with pytest.raises(UserError, match="`no-such-matcher` can't be started"):
        ExternalMatcher(ExternalMatcherParams(command="no-such-matcher", minutes=1)).calibrate(
            FILES, None
        )
