"""The one training loop: device, precision, checkpoints and logging, for any task."""

import math
import os
import time
from collections import defaultdict

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from pipeline.data.images import to_png
from pipeline.errors import UserError
from pipeline.journal import Journal
from pipeline.params import Training
from pipeline.progress import say, track
from pipeline.seeds import seed_of
from pipeline.stage import Stage
from pipeline.training.batches import Examples, StepBatches
from pipeline.training.checkpoint import restore_checkpoint, save_checkpoint
from pipeline.training.device import Device
from pipeline.training.task import Batch, Losses, Task

POINTS_PER_RUN, VALIDATIONS_PER_RUN = 100, 5
MOST_STEPS_BETWEEN_POINTS, MOST_STEPS_BETWEEN_VALIDATIONS = 500, 5000


def train(
    stage: Stage, task: Task, examples: Examples, params: Training, data: str, model: str = ""
) -> None:
    """Takes `params.steps` steps, resuming if it can. `data` names the run.

    With a `model`, the stage's weights are registered under that name.
    """
    device, journal = Device.best(), stage.journal
    device.place(task).train()
    if done := restore_checkpoint(stage.checkpoint_file, task):
        say(f"{stage.name}: resuming after step {done}")
        journal.rewind(done)
    else:
        title = f"{data} · {params.steps} steps, lr {params.lr:g}"
        stage.begin_run(title, str(device), model=model)
    say(f"{stage.name}: {params.steps} steps on {examples.count} images ({device})")

    log_every = min(MOST_STEPS_BETWEEN_POINTS, math.ceil(params.steps / POINTS_PER_RUN))
    validate_every = min(
        MOST_STEPS_BETWEEN_VALIDATIONS, math.ceil(params.steps / VALIDATIONS_PER_RUN)
    )
    save_seconds = float(os.environ.get("BIORESTORE_CHECKPOINT_SECONDS", 60))
    steps = range(done, params.steps)
    loader = DataLoader(
        StepBatches(examples, params.batch_size, params.seed),
        batch_size=None,
        sampler=steps,
        num_workers=device.loader_workers,
        pin_memory=device.device.type == "cuda",
    )
    meter, saved_at = _Meter(params.section), time.monotonic()
    for step, batch in enumerate(track(loader, stage.name, len(steps), meter.status), done):
        torch.manual_seed(seed_of(params.seed, "step", step))
        meter.batch_arrived()
        meter.add(take_step(task, batch, step, device))
        done, last = step + 1, step + 1 == params.steps
        if done % validate_every == 0 or last:
            _validate(task, device, journal, done)
        # Saving only after a point is logged keeps the curves whole, and a NaN out of the file.
        if done % log_every == 0 or last:
            journal.log(done, meter.drain(done))
            if time.monotonic() - saved_at > save_seconds:
                save_checkpoint(stage.checkpoint_file, task, done)
                saved_at = time.monotonic()


def take_step(task: Task, batch: Batch, step: int, device: Device) -> Losses:
    batch = {name: values.to(device.device, non_blocking=True) for name, values in batch.items()}
    record: Losses = {}
    for phase in task.phases(step):
        trained = [p for group in phase.optimizer.param_groups for p in group["params"]]
        with device.autocast():
            losses = phase.losses(batch)
        phase.optimizer.zero_grad()
        total = torch.stack([loss.float() for loss in losses.values()]).sum()
        torch.autograd.backward(total, inputs=trained)
        if phase.clip:
            torch.nn.utils.clip_grad_norm_(trained, phase.clip)
        phase.optimizer.step()
        record |= {name: loss.detach().float() for name, loss in losses.items()}
    return record


def _validate(task: Task, device: Device, journal: Journal, done: int) -> None:
    with torch.no_grad(), device.autocast():
        result = task.eval().validate(device)
    task.train()
    journal.log(done, result.metrics)
    journal.log_picture(f"step-{done:07}", to_png(result.picture))


class _Meter:
    """Means of the losses, and the pace, since the last point of the curves."""

    def __init__(self, section: str) -> None:
        self._section, self._status = section, ""
        self._reset()

    def _reset(self) -> None:
        self._losses: dict[str, list[Tensor]] = defaultdict(list)
        self._steps, self._waiting, self._working = 0, 0.0, 0.0
        self._mark = time.monotonic()

    def _lap(self) -> float:
        before, self._mark = self._mark, time.monotonic()
        return self._mark - before

    def batch_arrived(self) -> None:
        self._waiting += self._lap()

    def add(self, losses: Losses) -> None:
        for name, loss in losses.items():
            self._losses[name].append(loss)
        self._steps += 1
        self._working += self._lap()

    def drain(self, done: int) -> dict[str, float]:
        means = {name: torch.stack(values).mean().item() for name, values in self._losses.items()}
        for name, mean in means.items():
            if not math.isfinite(mean):
                raise UserError(
                    f"The {name} loss became {mean} by step {done}: lower {self._section}.lr."
                )
        self._status = ", ".join(f"{name} {mean:.4g}" for name, mean in means.items())
        pace = {"step": self._working / self._steps, "data": self._waiting / self._steps}
        self._reset()
        return {f"loss/{name}": mean for name, mean in means.items()} | {
            f"seconds/{name}": seconds for name, seconds in pace.items()
        }

    def status(self) -> str:
        return self._status
