"""Runs one stage in the current workspace, through DVC."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from pipeline.errors import PassingError, UserError
from pipeline.progress import say

_SECONDS_TO_END = 10
_DVCS_HINTS = ("To track the", "git add", "To enable auto", "dvc config", "Use `dvc push`")


def run_here(name: str, stop: threading.Event) -> None:
    """Setting `stop` ends it, with every process that it started."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "PYTHONUNBUFFERED": "1",
        # Two stages may share the cores, which threads that spin while they wait would choke.
        "OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE"),
    }
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item", name]
    process = psutil.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    threading.Thread(target=_end_when, args=(stop, process), daemon=True).start()
    complaint = ""
    try:
        for line in filter(None, map(str.rstrip, process.stdout)):
            if not line.lstrip().startswith(_DVCS_HINTS):
                say(line)
            complaint = line.removeprefix("Error: ") if line.startswith("Error: ") else complaint
        status = process.wait()
    finally:
        _end(process)
    if complaint and status:
        raise UserError(complaint)  # The stage's own sentence: another try would end the same.
    if status and stop.wait(1):  # One signal may have reached the stage first, and the flow next.
        raise UserError(f"{name} was cancelled.")
    if status:
        raise PassingError(f"{name} broke off: its log says how.")


def _end_when(stop: threading.Event, process: psutil.Popen) -> None:
    while process.poll() is None:
        if stop.wait(1):
            _end(process)


def _end(process: psutil.Popen) -> None:
    """Children too: a stage outlives a `dvc` that is ended alone."""
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    end(member)
            _, family = psutil.wait_procs(family, _SECONDS_TO_END)
