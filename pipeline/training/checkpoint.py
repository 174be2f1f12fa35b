"""The resumable state of a training, outside DVC's outputs, which DVC deletes before each run."""

import pickle
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

import torch

from biorestore import atomic
from pipeline.core.errors import UserError
from pipeline.core.stage import Stage
from pipeline.training.task import Task


class CheckpointWriter(AbstractContextManager["CheckpointWriter"]):
    """Writes in the background, so that the steps wait only for a copy of the state.

    A write that failed raises at the next `save`, or on leaving the context.
    """

    def __init__(self, stage: Stage) -> None:
        self._stage, self._thread = stage, ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def save(self, task: Task, step: int) -> None:
        """Saves the state after `step` steps, and deletes older checkpoints once it is whole."""
        self.wait()
        state = {
            "task": task.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in task.optimizers],
            "journal": self._stage.journal.contents(),
        }
        self._writing = self._thread.submit(self._write, _copied_to_cpu(state), step)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self.wait()

    def _write(self, state: Any, step: int) -> None:
        with atomic.writing(path := self._stage.checkpoint(step)) as file:
            torch.save(state, file)
        for older in {*self._stage.folder.glob("*.pt*")} - {path}:
            older.unlink()


def _copied_to_cpu(state: Any) -> Any:
    if isinstance(state, torch.Tensor):
        return state.to("cpu", copy=True)
    if isinstance(state, list):
        return [_copied_to_cpu(item) for item in state]
    if isinstance(state, dict):
        return {key: _copied_to_cpu(value) for key, value in state.items()}
    return state


def restore_checkpoint(stage: Stage, task: Task, step: int, with_journal: bool) -> None:
    path = stage.checkpoint(step)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise UserError(f"{path} is damaged: delete it, and the training starts afresh.") from None
    task.load_state_dict(state["task"])
    for optimizer, saved in zip(task.optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    if with_journal:
        stage.journal.restore(state["journal"])
