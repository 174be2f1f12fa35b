"""One stage through DVC, with shell commands for stages."""

import sys
import threading
from pathlib import Path

import psutil
import pytest

from flows import local
from flows.local import run_locally
from pipeline.core import progress
from pipeline.core.errors import TransientError, UserError

FAILING = """
from biorestore_cli import main as cli
from pipeline.core import errors

def fail(**_):
    raise errors.{}("a rank was killed.")

cli.app = fail
cli.main()
"""
# Like a data loader, it ignores SIGTERM. It ends by itself, so that a failed test leaves nothing.
# Its shell may see `sleep` killed before it is itself, so only a full sleep counts as spared.
HELPER = 'trap "" TERM; {}; sleep 45 && touch spared'


@pytest.mark.parametrize("error_type", [TransientError, UserError])
def test_a_stages_error_keeps_its_type_and_its_message(graph, error_type):
    Path("failing.py").write_text(FAILING.format(error_type.__name__))
    graph(failing=(f"'{sys.executable}' failing.py", "cpu", "params.yaml"))
    with pytest.raises(UserError, match=r"^a rank was killed\.$") as raised:
        run_locally("failing", threading.Event())
    assert raised.type is error_type


def test_output_that_is_not_utf8_doesnt_end_a_stage(graph):
    graph(noisy=(r"printf 'caf\351\n'", "cpu", "params.yaml"))
    run_locally("noisy", threading.Event())
    assert Path("noisy").exists()


@pytest.mark.parametrize(
    ("stage", "helper"),
    [
        ("sh helper.sh", "echo stop; exec >/dev/null 2>&1"),
        ("trap 'sh helper.sh & exit 1' TERM; echo stop; while :; do sleep 0.1; done", "true"),
        ("sh helper.sh & until test -e ready; do sleep 0.1; done; exit 1", "touch ready"),
    ],
    ids=["silent", "started during the stop", "left by a stage that failed"],
)
def test_no_process_of_a_stage_outlives_the_call(graph, monkeypatch, stage, helper):
    monkeypatch.setattr(local, "_GRACE_SECONDS", 1)
    Path("helper.sh").write_text(HELPER.format(helper))
    Path("stage.sh").write_text(stage)
    graph(long=("sh stage.sh", "cpu", "params.yaml"))
    stop = threading.Event()
    with progress.logging_to(lambda line: line == "stop" and stop.set()), pytest.raises(UserError):
        run_locally("long", stop)
    in_this_folder = [
        process
        for process in psutil.process_iter(["cwd"])
        if process.info["cwd"] == str(Path.cwd())
    ]
    assert in_this_folder == [psutil.Process()]
    assert not Path("spared").exists()


def test_a_process_that_one_poll_misses_is_ended_too(graph, monkeypatch):
    polls, processes_of = iter([set()]), local._processes_of
    monkeypatch.setattr(local, "_processes_of", lambda attempt: next(polls, processes_of(attempt)))
    monkeypatch.setattr(local, "_GRACE_SECONDS", 1)
    Path("helper.sh").write_text(HELPER.format("true"))
    graph(leaving=("(sh helper.sh &)", "cpu", "params.yaml"))
    run_locally("leaving", threading.Event())
    assert not Path("spared").exists()
