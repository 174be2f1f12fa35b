"""The resumable state of a training, outside DVC's outputs, which DVC deletes before each run."""

import pickle

import torch

from biorestore import atomic
from pipeline.core.errors import UserError
from pipeline.core.stage import Stage
from pipeline.training.task import Task


def save_checkpoint(stage: Stage, task: Task, done: int) -> None:
    """It replaces the last one only once it is whole."""
    state = {
        "task": task.state_dict(),
        "optimizers": [optimizer.state_dict() for optimizer in task.optimizers],
        "journal": stage.journal.contents(),
    }
    with atomic.writing(stage.checkpoint(done)) as file:
        torch.save(state, file)
    for older in {*stage.folder.glob("*.pt*")} - {stage.checkpoint(done)}:
        older.unlink()


def restore_checkpoint(stage: Stage, task: Task, done: int, journal_too: bool) -> None:
    path = stage.checkpoint(done)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise UserError(f"{path} is damaged: delete it, and the training starts afresh.") from None
    task.load_state_dict(state["task"])
    for optimizer, saved in zip(task.optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    if journal_too:
        stage.journal.restore(state["journal"])
