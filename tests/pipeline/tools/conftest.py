import sys
import time

import pytest


class FakeClock:
    """A fake `time` module. It moves only when told to, and by `tick` each time it is read."""

    def __init__(self):
        self.now, self.tick = 0, 0

    def advance(self, seconds):
        self.now += seconds

    def monotonic(self):
        self.advance(self.tick)
        return self.now

    perf_counter = monotonic

    def __getattr__(self, name):
        return getattr(time, name)


@pytest.fixture
def clock(monkeypatch):
    """The clock of every module of the pipeline that is imported by now. Libraries keep theirs."""
    clock = FakeClock()
    for name, module in list(sys.modules.items()):
        if name.startswith("pipeline.") and getattr(module, "time", None) is time:
            monkeypatch.setattr(module, "time", clock)
    return clock
