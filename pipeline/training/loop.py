"""The one training loop: devices, precision, checkpoints and logging, for any task."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import torch

from biorestore.images.pixels import to_png
from pipeline.core.errors import UserError
from pipeline.core.journal import Journal
from pipeline.core.params import TrainingParams
from pipeline.core.progress import log, track
from pipeline.core.seeds import seed_for
from pipeline.core.stage import Stage
from pipeline.training.batches import Examples, StepBatches, loading
from pipeline.training.checkpoint import restore_checkpoint, save_checkpoint
from pipeline.training.device import Device, env_int, is_out_of_memory
from pipeline.training.distributed import Rank, launch
from pipeline.training.meter import Meter
from pipeline.training.task import Batch, Losses, Task


def log_interval(steps: int) -> int:
    return min(math.ceil(steps / 100), 500)


def validation_interval(steps: int) -> int:
    return min(max(math.ceil(steps / 5), 20), 5000)


def train(
    stage: Stage, task: Task, examples: Examples, params: TrainingParams, data: str, model: str = ""
) -> None:
    """Takes `params.steps` steps, resuming if it can, and leaves the result in `task`.

    `data` names the run. With a `model`, the stage's weights are registered under that name.
    """
    device, done = Device.best(), stage.saved_step
    count = min(device.processes, params.batch_size // task.smallest_batch)
    hardware = f"{count} processes on {device}" if count > 1 else str(device)
    if done:
        log(f"{stage.name}: resuming after step {done}")
    else:
        stage.begin_run(f"{data} · {params.steps} steps, lr {params.lr:g}", hardware, model=model)
    log(f"{stage.name}: {params.steps} steps on {examples.count} images ({hardware})")
    launch(partial(_take_steps, stage, task, examples, params, done), count)
    if count > 1:
        restore_checkpoint(stage, task, params.steps, with_journal=False)


def _take_steps(
    stage: Stage, task: Task, examples: Examples, params: TrainingParams, done: int, rank: Rank
) -> None:
    device, meter = Device.best(), Meter(params.section, rank)
    device.place(task).train()
    task.set_world_size(rank.count)
    if done:
        restore_checkpoint(stage, task, done, with_journal=rank.is_main)
    batches = StepBatches(examples, params.batch_size, params.seed, rank.index, rank.count)
    steps: Iterable[int] = (remaining := range(done, params.steps))
    if rank.is_main:
        steps = track(remaining, stage.name, len(remaining), meter.status)
    save_seconds, saved_at = env_int("CHECKPOINT_SECONDS", 60), time.monotonic()
    with loading(batches, remaining, device) as loader:
        for step in steps:
            with meter.timing("data"):
                batch = next(loader)
            torch.manual_seed((seed_for(params.seed, "step", step) + rank.index) % 2**64)
            with meter.timing("step"):
                meter.add(take_step(task, batch, step, device, rank, params.batch_size))
            done, last = step + 1, step + 1 == params.steps
            if last or done % log_interval(params.steps) == 0:
                point = meter.drain(done)
                if rank.is_main:
                    stage.journal.log(done, point)
            if rank.is_main and (last or done % validation_interval(params.steps) == 0):
                _validate(task, device, stage.journal, done)
            due = last or time.monotonic() - saved_at >= save_seconds
            stopping, due = rank.any(bool(rank.signal.value), due)
            if stopping or due:
                if not all(values.isfinite().all() for values in task.state_dict().values()):
                    raise meter.diverged("The weights became NaN or infinite", done)
                if rank.is_main:
                    save_checkpoint(stage, task, done)
                saved_at = time.monotonic()
            if stopping:
                if rank.is_main:
                    log(f"{stage.name}: saved after step {done}; run it again to resume.")
                return


def take_step(
    task: Task, batch: Batch, step: int, device: Device, rank: Rank, batch_size: int
) -> Losses:
    """Runs every phase of one step, and returns this process's share of the losses.

    `batch` is this process's share of `batch_size` samples.
    """
    parts = _micro_batches(batch, device, task.smallest_batch)
    totals: Losses = defaultdict(partial(torch.zeros, (), device=device.device))
    try:
        for phase in task.phases(step):
            trained = [p for group in phase.optimizer.param_groups for p in group["params"]]
            phase.optimizer.zero_grad()
            for part in parts:
                with device.autocast():
                    losses = phase.losses(part)
                shares = torch.stack([loss.float() for loss in losses.values()])
                shares = shares * (_size(part) / batch_size)
                torch.autograd.backward(shares.sum(), inputs=trained)
                for name, share in zip(losses, shares.detach(), strict=True):
                    totals[name] += share
            rank.all_reduce([p.grad for p in trained if p.grad is not None])
            if phase.clip:
                torch.nn.utils.clip_grad_norm_(trained, phase.clip)
            phase.optimizer.step()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        if (size := _size(parts[0])) < 2 * task.smallest_batch:
            raise UserError("The smallest batch doesn't fit in memory: lower the widths.") from None
        raise UserError(
            f"{size} images at once don't fit in memory: set BIORESTORE_MICRO_BATCH={size // 2}, "
            f"which keeps the batch of {batch_size} and the checkpoint."
        ) from None
    rank.all_reduce(task.statistics(), 1 / rank.count)
    return totals


def _micro_batches(batch: Batch, device: Device, smallest: int) -> list[Batch]:
    size = _size(batch)
    count = min(math.ceil(size / (env_int("MICRO_BATCH", 0) or size)), size // smallest)
    columns = [v.to(device.device, non_blocking=True).tensor_split(count) for v in batch.values()]
    return [dict(zip(batch, part, strict=True)) for part in zip(*columns, strict=True)]


def _size(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _validate(task: Task, device: Device, journal: Journal, done: int) -> None:
    started = time.monotonic()
    with torch.no_grad(), device.autocast():
        result = task.eval().validate(device)
    task.train()
    journal.log(done, result.metrics | {"seconds/validation": time.monotonic() - started})
    journal.log_picture(f"step-{done:07}", to_png(result.picture))
