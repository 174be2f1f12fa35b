"""Shares this machine between stages that can run at the same time."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from joblib import cpu_count

from pipeline.core.hardware import visible_gpus
from pipeline.workspace.graph import StageNode


class Lanes:
    """Each branch has an equal share of the GPUs, which a face's two scales share again.

    With no GPU, a stage takes half the cores, so two can run.
    """

    def __init__(self, stale: Sequence[StageNode]) -> None:
        self._gpus = visible_gpus()
        self._free = list(self._gpus) or ["half the cores"] * min(2, cpu_count())
        self._capacity = len(self._free)
        self._trainings = [node.name for node in stale if node.pool == "gpu"]
        self._preparing, self._changed = threading.Lock(), threading.Condition()

    @contextmanager
    def running(self, node: StageNode) -> Iterator[dict[str, str]]:
        """Waits until there is room for the stage, and yields the environment that it gets."""
        if node.pool != "gpu":
            with self._preparing:
                yield {}
            return
        count = self._share_of(node.name)
        with self._changed:
            self._changed.wait_for(lambda: len(self._free) >= count)
            taken, self._free = self._free[:count], self._free[count:]
        try:
            yield {"CUDA_VISIBLE_DEVICES": ",".join(taken)} if self._gpus else {}
        finally:
            with self._changed:
                self._free += taken
                self._changed.notify_all()

    def _share_of(self, name: str) -> int:
        if os.environ.get("BIORESTORE_PROCESSES"):  # The user has said what a training takes.
            return self._capacity
        branches = {other.partition("_")[0] for other in self._trainings}
        variants = [x for x in self._trainings if x.partition("@")[0] == name.partition("@")[0]]
        return max(1, len(self._gpus) // len(branches) // len(variants))
