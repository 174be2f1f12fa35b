"""The resumable state of a training, outside DVC's outputs, which DVC deletes before each run."""

import pickle

import torch

from biorestore import atomic
from pipeline.core.errors import UserError
from pipeline.core.stage import Stage
from pipeline.training.task import Task


def save_checkpoint(stage: Stage, task: Task, step: int) -> None:
    """Saves the state after `step` steps, and deletes older checkpoints once it is whole."""
    state = {
        "task": task.state_dict(),
        "optimizers": [optimizer.state_dict() for optimizer in task.optimizers],
        "journal": stage.journal.contents(),
    }
    with atomic.writing(stage.checkpoint(step)) as file:
        torch.save(state, file)
    for older in {*stage.folder.glob("*.pt*")} - {stage.checkpoint(step)}:
        older.unlink()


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
