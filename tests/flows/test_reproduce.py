"""The flow with no server, on a graph of shell commands."""

import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import dvc  # noqa: F401 (it logs to the stream that it finds on import, which must outlive a test)
import psutil
import pytest
from prefect.server.api.server import SubprocessASGIServer
from ruamel.yaml import YAML

from flows import outcomes
from flows.local import run_here
from flows.reproduce import reproduce
from pipeline.errors import UserError
from tests.recipes import ROOT
from tests.waiting import is_at_work


@pytest.fixture(scope="module", autouse=True)
def _temporary_server():
    yield
    SubprocessASGIServer().stop()  # At exit, it would log to a stream that pytest has closed.


@pytest.fixture
def graph(monkeypatch):
    monkeypatch.setitem(outcomes.RETRYING, "retry_delay_seconds", 0)
    shutil.copy(ROOT / "params.yaml", ".")
    subprocess.run([sys.executable, "-m", "dvc", "init", "--quiet", "--no-scm"], check=True)

    def write(**stages):
        """Each is a command, a pool and what it needs. It leaves a line in NAME.tries."""
        described = {
            name: {
                "cmd": f"echo >>{name}.tries; {command} && touch {name}",
                "meta": {"pool": pool},
                "deps": needs,
                "outs": [name],
            }
            for name, (command, pool, *needs) in stages.items()
        }
        YAML().dump({"stages": described}, Path("dvc.yaml"))

    return write


def tries(name):
    return len(Path(f"{name}.tries").read_text()) if Path(f"{name}.tries").exists() else 0


def test_branches_run_side_by_side_and_only_while_stale(graph):
    Path("input").write_text("one")
    meet = "timeout 60 sh -c 'until test -e {}.tries; do sleep 0.2; done'"
    graph(
        left=(meet.format("right"), "cpu", "input"),
        right=(meet.format("left"), "gpu", "params.yaml"),
        both=("true", "cpu", "left", "right"),
    )
    assert sorted(reproduce()) == ["both", "left", "right"]
    assert [tries(name) for name in ("left", "right")] == [1, 1]
    assert reproduce() == []
    Path("input").write_text("two")
    assert reproduce(["both"]) == ["left"]  # Its output is the same, so nothing follows.


def test_a_passing_fault_is_tried_again_and_a_users_mistake_is_not(graph):
    graph(
        flaky=("test $(wc -l <flaky.tries) -gt 1", "cpu", "params.yaml"),
        wrong=("echo 'Error: mend the data.'; false", "gpu", "params.yaml"),
        after=("true", "cpu", "wrong"),
    )
    with pytest.raises(UserError, match=r"^mend the data\.$"):
        reproduce()
    assert [tries(name) for name in ("flaky", "wrong", "after")] == [2, 1, 0]
    assert Path("flaky").exists()


def test_stopping_ends_the_stage_as_well_as_dvc(graph):
    graph(long=("sh -c 'echo $$ >pid.new; mv pid.new pid; exec sleep 600'", "cpu", "params.yaml"))
    stop, started = threading.Event(), []

    def stop_once_started():
        while not Path("pid").exists():
            time.sleep(0.1)
        started.append(psutil.Process(int(Path("pid").read_text())))
        stop.set()

    threading.Thread(target=stop_once_started, daemon=True).start()
    with pytest.raises(UserError):
        run_here("long", stop)
    assert not is_at_work(started[0])
