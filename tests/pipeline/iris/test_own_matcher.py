import shlex
import sys
from pathlib import Path

import pytest

from pipeline.data.manifest import Row
from pipeline.errors import UserError
from pipeline.evaluation.verification import Protocol
from pipeline.iris.own_matcher import Command
from pipeline.iris.params import OwnMatcher

FILES = [Path(name) for name in ("a 1", "a 2", "b 1", "b 2")]
ROWS = [Row(file.name, key=file.name, person=file.name[0]) for file in FILES]
SAME = "line[0] == line.split('\\t')[1][0]"


def calibrated(script, minutes=1):
    words = [sys.executable, "-c", f"import sys, time\nfor line in sys.stdin: {script}"]
    command = Command(OwnMatcher(command=shlex.join(words), minutes=minutes))
    command.calibrate(FILES, Protocol(ROWS, ROWS))
    return command


@pytest.mark.parametrize("score", [f"900 if {SAME} else 3", f"0.1 if {SAME} else 0.5"])
def test_a_similarity_and_a_distance_come_out_alike(score):
    command = calibrated(f"print('nan' if line[0] == 'c' else {score}, end='\\r\\n')")
    table = command.distances([FILES[0], None, Path("c")], FILES[1:3])
    assert table.ravel().tolist() == pytest.approx([0.15, 0.45, 1, 1, 1, 1], abs=0.005)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("sys.exit(3)", "ended with status 3"),
        ("print('match')", "neither a number nor nan"),
        ("print(1); break", "printed 1 scores for 16 pairs"),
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
        Command(OwnMatcher(command="no-such-matcher", minutes=1)).calibrate(FILES, None)
