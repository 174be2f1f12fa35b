"""For tests that watch other processes."""

import time
from contextlib import suppress

import psutil
import pytest


def wait_for(condition, seconds, what, pause=1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"After {seconds} s, still no {what}.")
        time.sleep(pause)
    return result


def is_at_work(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
