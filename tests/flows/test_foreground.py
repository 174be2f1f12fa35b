import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from pipeline.core import paths
from pipeline.workspace.initialization import create_workspace
from tests.recipes import ROOT
from tests.waiting import is_at_work, wait_for


def test_the_temporary_server_is_private_and_ends_with_a_terminated_command():
    create_workspace(Path())
    command = sys.executable, "-m", "biorestore_cli", "reproduce", "iris_crop"
    printed = ""
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        while "Running stage" not in printed:
            line = run.stdout.readline()
            assert line, printed
            printed += line
        address = re.search(r"http://127\.0\.0\.1:\d+", printed)[0]
        response, family = httpx.post(f"{address}/api/logs/filter"), run.children(recursive=True)
        run.terminate()
        assert run.wait(120) == 143
    wait_for(lambda: not any(map(is_at_work, family)), 120, "end")
    assert response.status_code == 401
    assert (paths.STATE / "prefect.db").exists()


STUCK = """
import signal, subprocess, time
from flows import foreground

foreground.SECONDS_TO_EXIT = 1
with foreground.in_foreground():
    signal.signal(signal.SIGTERM, lambda *_: None)  # Prefect has its own handler during a flow.
    subprocess.Popen(["sleep", "600"])
    print(flush=True)
    time.sleep(600)  # As a task does before its next try, and the flow waits for it.
"""


def test_a_flow_that_is_stuck_still_ends_after_sigterm_with_its_output_closed():
    shutil.copy(ROOT / "params.yaml", ".")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    run = psutil.Popen([sys.executable, "-c", STUCK], **pipes)
    assert run.stdout.readline() == b"\n", run.stdout.read()
    run.stdout.close()
    family = [run, *run.children()]
    try:
        run.terminate()
        assert run.wait(60) == 143
        wait_for(lambda: not any(map(is_at_work, family)), 60, "end", pause=0.1)
    finally:
        for process in filter(is_at_work, family):
            process.kill()
