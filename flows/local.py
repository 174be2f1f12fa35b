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

_GRACE_SECONDS, _POLL_SECONDS = 10, 0.1
_DVC_HINTS = ("To track the", "git add", "To enable auto", "dvc config", "Use `dvc push`")
# A stage's processes inherit this, and can be found by it when their parents have gone. A process
# group of their own would hide them from Ctrl-C and from a worker that cancels the run.
_ATTEMPT_VARIABLE = "BIORESTORE_ATTEMPT"


def run_locally(name: str, stop: threading.Event, **variables: str) -> None:
    """Runs a stage until it ends or `stop` is set. None of its processes outlives this call."""
    attempt = secrets.token_hex()
    environment = (
        os.environ
        | variables
        | {
            _ATTEMPT_VARIABLE: attempt,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
            "PYTHONUNBUFFERED": "1",
            # Two stages may share the cores, which threads that spin while they wait would choke.
            "OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE"),
        }
    )
    dvc = psutil.Popen(
        [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item", name],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    finished = threading.Event()
    watcher = threading.Thread(
        target=_terminate_when, args=(lambda: stop.is_set() or finished.is_set(), dvc, attempt)
    )
    try:
        watcher.start()
        error = _relay(dvc.stdout)
        status = dvc.wait()
    finally:
        finished.set()
        watcher.join()
        dvc.stdout.close()
    if not status:
        return
    if stop.wait(1):  # One signal may have reached the stage first, and the flow next.
        raise UserError(f"{name} was cancelled.")
    raise error or TransientError(f"{name} ended unexpectedly: see its log for the cause.")


def _relay(output: Iterable[str]) -> UserError | None:
    """Logs each line, and returns the stage's own error if it printed one."""
    error = None
    for line in filter(None, map(str.rstrip, output)):
        if not line.lstrip().startswith(_DVC_HINTS):
            log(line)
        error = parse_error(line) or error
    return error


def _terminate_when(should_stop: Callable[[], bool], dvc: psutil.Process, attempt: str) -> None:
    """Ends the stage's processes when asked to, or when `dvc` has ended.

    A process that `dvc` leaves behind would hold the output pipe open.
    """
    while _is_alive(dvc) and not should_stop():
        time.sleep(_POLL_SECONDS)
    deadline, signalled = time.monotonic() + _GRACE_SECONDS, set[psutil.Process]()
    # Each poll searches again, since a stage that is stopping may still start others.
    # One poll can miss the child of a process that ends meanwhile, so two must find none.
    empty_polls = 0
    while empty_polls < 2:
        alive = set(filter(_is_alive, {dvc} | signalled | _processes_of(attempt)))
        empty_polls = 0 if alive else empty_polls + 1
        overdue = time.monotonic() > deadline
        for process in alive if overdue else alive - signalled:
            with suppress(psutil.NoSuchProcess):
                (process.kill if overdue else process.terminate)()
        signalled = alive
        time.sleep(_POLL_SECONDS)


def _processes_of(attempt: str) -> set[psutil.Process]:
    processes, started = set(), psutil.Process().create_time()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if (
                process.create_time() >= started
                and process.environ().get(_ATTEMPT_VARIABLE) == attempt
            ):
                processes.add(process)
    return processes


def _is_alive(process: psutil.Process) -> bool:
    """A zombie counts as dead: a container's first process may never collect it."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
