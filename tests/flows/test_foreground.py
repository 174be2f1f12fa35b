import re
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from pipeline import paths, workspace
from tests.waiting import is_at_work, wait_for


def test_the_temporary_server_is_private_and_ends_with_a_terminated_command():
    workspace.create(Path())
    command = sys.executable, "-m", "biorestore", "reproduce", "iris_crop"
    printed = ""
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        while "Running stage" not in printed:
            line = run.stdout.readline()
            assert line, printed
            printed += line
        address = re.search(r"http://127\.0\.0\.1:\d+", printed)[0]
        answer, family = httpx.post(f"{address}/api/logs/filter"), run.children(recursive=True)
        run.terminate()
        assert run.wait(60) == 143
    wait_for(lambda: not any(map(is_at_work, family)), 30, "end")
    assert answer.status_code == 401
    assert (paths.STATE / "prefect.db").exists()
