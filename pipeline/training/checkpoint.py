"""The resumable state of a training, outside DVC's outputs, which DVC deletes before each run."""

from pathlib import Path

import torch

from pipeline.training.task import Task


def save_checkpoint(path: Path, task: Task, done: int) -> None:
    optimizers = [optimizer.state_dict() for optimizer in task.optimizers]
    partial = path.with_suffix(".partial")
    torch.save({"done": done, "task": task.state_dict(), "optimizers": optimizers}, partial)
    partial.replace(path)


def restore_checkpoint(path: Path, task: Task) -> int:
    """Loads the checkpoint if there is one, and returns the number of steps already taken."""
    if not path.exists():
        return 0
    state = torch.load(path, map_location="cpu", weights_only=True)
    task.load_state_dict(state["task"])
    for optimizer, saved in zip(task.optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    return int(state["done"])
