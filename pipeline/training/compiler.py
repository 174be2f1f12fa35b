"""Compiles a long training's losses, with CUDA graphs on a GPU, and never depends on that working.

Each compiled loss is first compared with the eager one. If they differ, or if compiling or running
it ever fails, the training says so and goes on eagerly.
"""

import gc
import os
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pipeline.core.errors import UserError
from pipeline.core.params import TrainingParams
from pipeline.core.progress import log
from pipeline.training.cuda_graphs import NOT_GRAPHED
from pipeline.training.device import Device, is_out_of_memory
from pipeline.training.task import Batch, Losses, LossFunction, Phase, Task, weights_of

NOT_COMPILED = "Training goes on without compiling, and so more slowly."
# Last layers start at zero, so at first most gradients are zero, and a check would prove nothing.
EAGER_STEPS = 16
# Compiling takes minutes. On a CPU, the work that repays it is weights x images x steps.
_MIN_GPU_STEPS, _MIN_CPU_WORK = 5000, 1e12
_TOLERANCES = {torch.float32: 0.02, torch.bfloat16: 0.25}  # Of `relative_error`.
# Takes a loss function through the whole batch, and leaves its gradients in the weights.
Backward = Callable[[LossFunction], Losses]


def compile_setting(usual: bool) -> bool:
    """Whether to compile: the `usual` choice, unless BIORESTORE_COMPILE makes another."""
    choice = os.environ.get("BIORESTORE_COMPILE") or "auto"
    if choice not in ("auto", "on", "off"):
        raise UserError(f"BIORESTORE_COMPILE is {choice!r}: set it to auto, on or off.")
    return usual if choice == "auto" else choice == "on"


def is_worth_compiling(task: Task, params: TrainingParams, device: Device) -> bool:
    """It depends on no timing, so that a resumed run computes as an unbroken one does."""
    if device.device.type == "cuda":
        return compile_setting(params.steps >= _MIN_GPU_STEPS)
    weights = sum(weight.numel() for weight in weights_of(task.optimizers[0]))
    return compile_setting(weights * params.batch_size * params.steps >= _MIN_CPU_WORK)


def gradients_of(phase: Phase) -> list[Tensor]:
    weights = weights_of(phase.optimizer)
    return [torch.zeros_like(w) if w.grad is None else w.grad.clone() for w in weights]


def relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The mean over the tensors, since a last layer's gradient can outweigh all the others'."""
    errors = [
        (a - b).norm() / torch.maximum(a.norm(), b.norm()).clamp(min=1e-30)
        for a, b in zip(found, expected, strict=True)
    ]
    return float(torch.stack(errors).mean())


class Compiler:
    def __init__(self, task: Task, device: Device) -> None:
        self.task, self.device, self.failure = task, device, ""
        self._compiled: dict[Hashable, LossFunction] = {}

    def run(self, phase: Phase, backward: Backward) -> Losses:
        if self.failure:
            return backward(phase.losses)
        try:
            if not phase.compilable:
                return backward(phase.losses)
            with self._settings(phase):
                compiled = self._compile(phase, backward)
                with torch.compiler.set_stance("fail_on_recompile"):  # That would go unchecked.
                    return self._replay(compiled, backward)
        except Exception as error:
            if not (phase.compilable or is_out_of_memory(error)):
                raise
            self.failure = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        log(f"{NOT_COMPILED} {self.failure}")
        self._free_memory(phase)
        return backward(phase.losses)

    def _compile(self, phase: Phase, backward: Backward) -> LossFunction:
        from torch._dynamo.utils import counters

        losses = phase.losses
        key = (losses.func, losses.args) if isinstance(losses, partial) else losses
        if key not in self._compiled:
            log("Compiling the training step, which takes a few minutes.")
            on_gpu = self.device.device.type == "cuda"
            # The first option keeps the eager step's random numbers.
            options: dict[str, Any] = {"fallback_random": True, "triton.cudagraphs": on_gpu}
            compiled = torch.compile(losses, fullgraph=True, dynamic=False, options=options)
            checked = partial(_with_own_results, compiled)
            with warnings.catch_warnings(action="ignore"):
                self._check(phase, checked, backward, runs=3 if on_gpu else 1)
            if counters["inductor"].pop("cudagraph_skips", 0):
                log(NOT_GRAPHED)
            self._compiled[key] = checked
        return self._compiled[key]

    def _check(self, phase: Phase, compiled: LossFunction, backward: Backward, runs: int) -> None:
        """A CUDA graph is warmed up, then recorded, and replayed only on its third run."""
        expected = self._trial(phase, phase.losses, backward)
        for _ in range(runs):
            found = self._trial(phase, compiled, partial(self._replay, backward=backward))
        for name, values in expected.items():
            if not (error := relative_error(found[name], values)) <= _TOLERANCES[self.device.dtype]:
                raise ArithmeticError(f"the compiled step's {name} differs by {error:.0%}")

    def _trial(self, phase: Phase, losses: LossFunction, run: Backward) -> dict[str, list[Tensor]]:
        """Returns the losses and the gradients, and changes no batch, statistic or random state."""
        statistics = [(values, values.clone()) for values in self.task.statistics()]
        gpus = [torch.cuda.current_device()] if self.device.device.type == "cuda" else []
        try:
            with torch.random.fork_rng(gpus):
                found = torch.stack(list(run(lambda batch: losses(dict(batch))).values()))
        finally:
            for values, before in statistics:
                values.copy_(before)
        return {"loss": [found], "gradient": gradients_of(phase)}

    def _replay(self, compiled: LossFunction, backward: Backward) -> Losses:
        torch.compiler.cudagraph_mark_step_begin()
        return backward(compiled)

    @contextmanager
    def _settings(self, phase: Phase) -> Iterator[None]:
        """A compiled graph computes every gradient that it can, so other networks are frozen."""
        from torch._functorch import config

        others = (other for other in self.task.optimizers if other is not phase.optimizer)
        frozen = [weight.requires_grad_(False) for other in others for weight in weights_of(other)]
        try:
            with config.patch(backward_pass_autocast="off"):
                yield
        finally:
            for weight in frozen:
                weight.requires_grad_(True)

    def _free_memory(self, phase: Phase) -> None:
        """A graph keeps its own activations, and the failure may have been for want of memory."""
        phase.optimizer.zero_grad()
        self._compiled.clear()
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()


def _with_own_results(compiled: LossFunction, batch: Batch) -> Losses:
    """What one phase adds to the batch for the next must outlive the CUDA graph's next replay."""
    losses = compiled(extended := dict(batch))
    batch |= {
        name: added.clone() for name, added in extended.items() if added is not batch.get(name)
    }
    return losses
