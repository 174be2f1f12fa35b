"""One step: each phase's gradients, summed over micro-batches and ranks, and its update."""

import math
from collections import defaultdict
from functools import partial

import torch

from pipeline.core.errors import UserError
from pipeline.training.compiler import Compiler
from pipeline.training.device import Device, env_int, is_out_of_memory
from pipeline.training.distributed import Rank
from pipeline.training.task import Batch, Losses, LossFunction, Phase, Task, weights_of


def take_step(
    task: Task,
    batch: Batch,
    step: int,
    device: Device,
    rank: Rank,
    batch_size: int,
    compiler: Compiler | None = None,
) -> Losses:
    """Runs every phase of one step, and returns this process's share of the losses.

    `batch` is this process's share of `batch_size` samples.
    """
    parts = _micro_batches(batch, device, task.smallest_batch)
    totals: Losses = {}
    try:
        for phase in task.phases(step):
            backward = partial(compute_gradients, phase, parts, batch_size, device)
            totals |= compiler.run(phase, backward) if compiler else backward(phase.losses)
            trained = weights_of(phase.optimizer)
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


def compute_gradients(
    phase: Phase, parts: list[Batch], batch_size: int, device: Device, losses_of: LossFunction
) -> Losses:
    totals: Losses = defaultdict(partial(torch.zeros, (), device=device.device))
    phase.optimizer.zero_grad()
    for part in parts:
        with device.autocast():
            losses = losses_of(part)
        shares = torch.stack([loss.float() for loss in losses.values()])
        shares = shares * (_size(part) / batch_size)
        torch.autograd.backward(shares.sum(), inputs=weights_of(phase.optimizer))
        for name, share in zip(losses, shares.detach(), strict=True):
            totals[name] += share
    return totals


def _micro_batches(batch: Batch, device: Device, smallest: int) -> list[Batch]:
    size = _size(batch)
    count = min(math.ceil(size / (env_int("MICRO_BATCH", 0) or size)), size // smallest)
    columns = [v.to(device.device, non_blocking=True).tensor_split(count) for v in batch.values()]
    return [dict(zip(batch, part, strict=True)) for part in zip(*columns, strict=True)]


def _size(batch: Batch) -> int:
    return len(next(iter(batch.values())))
