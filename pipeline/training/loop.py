"""The one training loop: devices, precision, checkpoints and logging, for any task."""

import math
import time
from collections.abc import Iterable
from functools import partial

import torch

from biorestore.images.pixels import to_png
from pipeline.core.journal import Journal
from pipeline.core.params import TrainingParams
from pipeline.core.progress import log, track
from pipeline.core.seeds import seed_for
from pipeline.core.stage import Stage
from pipeline.training.batches import Examples, StepBatches, loading
from pipeline.training.checkpoint import CheckpointWriter, restore_checkpoint
from pipeline.training.compiler import EAGER_STEPS, Compiler, is_worth_compiling
from pipeline.training.device import Device, env_int, usable_device
from pipeline.training.distributed import Rank, launch
from pipeline.training.meter import Meter
from pipeline.training.step import take_step
from pipeline.training.task import Task


def log_interval(steps: int) -> int:
    return min(math.ceil(steps / 100), 500)


def validation_interval(steps: int) -> int:
    return min(max(math.ceil(steps / 5), 20), 5000)


def train(
    stage: Stage,
    task: Task,
    examples: Examples,
    params: TrainingParams,
    data: str,
    model: str = "",
    compiling: bool | None = None,
) -> None:
    """Takes `params.steps` steps, resuming if it can, and leaves the result in `task`.

    `data` names the run. With a `model`, the stage's weights are registered under that name.
    By default, `compiling` depends on the length of the run.
    """
    device, done = usable_device(), stage.saved_step
    count = device.processes(params.batch_size // task.busy_batch)
    count = min(count, params.batch_size // task.smallest_batch)
    hardware = f"{count} processes on {device}" if count > 1 else str(device)
    if done:
        log(f"{stage.name}: resuming after step {done}")
    else:
        stage.begin_run(f"{data} · {params.steps} steps, lr {params.lr:g}", hardware, model=model)
    log(f"{stage.name}: {params.steps} steps on {examples.count} images ({hardware})")
    compiling = is_worth_compiling(task, params, device) if compiling is None else compiling
    launch(partial(_take_steps, stage, task, examples, params, done, compiling), count)
    Device.deterministic()  # For whatever the stage goes on to measure.
    if count > 1:
        restore_checkpoint(stage, task, params.steps, with_journal=False)


def _take_steps(
    stage: Stage,
    task: Task,
    examples: Examples,
    params: TrainingParams,
    done: int,
    compiling: bool,
    rank: Rank,
) -> None:
    device, meter = Device.autotuned(), Meter(params.section, rank)
    device.place(task).train()
    task.set_world_size(rank.count)
    if done:
        restore_checkpoint(stage, task, done, with_journal=rank.is_main)
    batches = StepBatches(examples, params.batch_size, params.seed, rank.index, rank.count)
    steps: Iterable[int] = (remaining := range(done, params.steps))
    if rank.is_main:
        steps = track(remaining, stage.name, len(remaining), meter.status)
    save_seconds, saved_at = env_int("CHECKPOINT_SECONDS", 60), time.monotonic()
    compiler = Compiler(task, device) if compiling else None
    with loading(batches, remaining, device) as loader, CheckpointWriter(stage) as checkpoints:
        for step in steps:
            with meter.timing("data"):
                batch = next(loader)
            torch.manual_seed((seed_for(params.seed, "step", step) + rank.index) % 2**64)
            with meter.timing("step"):
                compiled = compiler if step >= EAGER_STEPS else None
                meter.add(take_step(task, batch, step, device, rank, params.batch_size, compiled))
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
                if not _is_finite(task):
                    raise meter.diverged("The weights became NaN or infinite", done)
                if rank.is_main:
                    checkpoints.save(task, done)
                saved_at = time.monotonic()
            if stopping:
                checkpoints.wait()
                if rank.is_main:
                    log(f"{stage.name}: saved after step {done}; run it again to resume.")
                return


def _is_finite(task: Task) -> bool:
    return bool(torch.stack([x.isfinite().all() for x in task.state_dict().values()]).all())


def _validate(task: Task, device: Device, journal: Journal, done: int) -> None:
    started = time.monotonic()
    with torch.no_grad(), device.autocast():
        result = task.eval().validate(device)
    task.train()
    journal.log(done, result.metrics | {"seconds/validation": time.monotonic() - started})
    journal.log_picture(f"step-{done:07}", to_png(result.picture))
