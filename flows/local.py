"""Runs one stage in the current workspace, through DVC."""

import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from pipeline.core.errors import TransientError, UserError, parse_error
from pipeline.core.progress import log

_SECONDS_TO_END, _SECONDS_BETWEEN_LOOKS = 10, 0.1
_DVCS_HINTS = ("To track the", "git add", "To enable auto", "dvc config", "Use `dvc push`")
# A stage's processes inherit this, and can be found by it when their parents have gone. A process
# group of their own would hide them from Ctrl-C and from a worker that cancels the run.
_MARK = "BIORESTORE_ATTEMPT"


def run_locally(name: str, stop: threading.Event) -> None:
    """Setting `stop` ends it. However it ends, none of its processes outlives this call."""
    mark = secrets.token_hex()
    environment = os.environ | {
        _MARK: mark,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "PYTHONUNBUFFERED": "1",
        # Two stages may share the cores, which threads that spin while they wait would choke.
        "OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE"),
    }
    dvc = psutil.Popen(
        [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item", name],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    leaving = threading.Event()
    watcher = threading.Thread(
        target=_end_when, args=(lambda: stop.is_set() or leaving.is_set(), dvc, mark)
    )
    try:
        watcher.start()
        error = _relay(dvc.stdout)
        status = dvc.wait()
    finally:
        leaving.set()
        watcher.join()
        dvc.stdout.close()
    if not status:
        return
    if stop.wait(1):  # One signal may have reached the stage first, and the flow next.
        raise UserError(f"{name} was cancelled.")
    raise error or TransientError(f"{name} broke off: its log says how.")


def _relay(output: Iterable[str]) -> UserError | None:
    """Says each line, and returns the stage's own error, if it printed one."""
    error = None
    for line in filter(None, map(str.rstrip, output)):
        if not line.lstrip().startswith(_DVCS_HINTS):
            log(line)
        error = parse_error(line) or error
    return error


def _end_when(is_asked: Callable[[], bool], dvc: psutil.Process, mark: str) -> None:
    """Or when `dvc` has ended: a process that it leaves would hold the output open."""
    while _is_alive(dvc) and not is_asked():
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    deadline, known = time.monotonic() + _SECONDS_TO_END, set[psutil.Process]()
    # They are looked for anew each time, as a stage that is stopping may still start others.
    # One look can miss the child of a process that ends meanwhile, so two must find none.
    empty_looks = 0
    while empty_looks < 2:
        alive = set(filter(_is_alive, {dvc} | known | _marked(mark)))
        empty_looks = 0 if alive else empty_looks + 1
        overdue = time.monotonic() > deadline
        for process in alive if overdue else alive - known:
            with suppress(psutil.NoSuchProcess):
                (process.kill if overdue else process.terminate)()
        known = alive
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _marked(mark: str) -> set[psutil.Process]:
    found, born = set(), psutil.Process().create_time()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.create_time() >= born and process.environ().get(_MARK) == mark:
                found.add(process)
    return found


def _is_alive(process: psutil.Process) -> bool:
    """An orphan stays a zombie for as long as a container's first process doesn't collect it."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
