"""What the loop needs to know of an objective."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pipeline.data.images import Pixels
from pipeline.training.device import Device

Batch = dict[str, Tensor]
Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Phase:
    """One update of one optimiser, which minimises the sum of the named, weighted losses."""

    optimizer: torch.optim.Optimizer
    losses: Callable[[Batch], Losses]
    clip: float = 0  # The gradient's largest length; 0 leaves it alone.


@dataclass(frozen=True)
class Validation:
    metrics: dict[str, float]
    picture: Pixels


class Task(nn.Module, ABC):
    """Owns the networks, optimisers and losses of one training.

    All that changes from step to step lies in its state dict or its optimisers', or follows from
    the step's number, so that a checkpoint resumes exactly.
    """

    optimizers: list[torch.optim.Optimizer]
    smallest_batch = 1  # That one forward pass can take.

    def share_among(self, processes: int) -> None:
        """Told, before the first step, how many copies of it divide each batch between them."""

    def statistics(self) -> list[Tensor]:
        """What forward passes change, and is therefore averaged over the processes each step."""
        return []

    @abstractmethod
    def phases(self, step: int) -> Iterator[Phase]:
        """Each phase is applied before the next is asked for."""

    @abstractmethod
    def validate(self, device: Device) -> Validation:
        """Called in evaluation mode, without gradients."""


def adam(
    parameters: Iterable[nn.Parameter], lr: float, betas: tuple[float, float] = (0.9, 0.999)
) -> torch.optim.Optimizer:
    return torch.optim.Adam([p for p in parameters if p.requires_grad], lr, betas, fused=True)


def set_lr(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = lr


def warm_cosine(step: int, steps: int) -> float:
    """A factor that rises over the first 3% of the steps, then falls to zero."""
    return min(1, (step + 1) / (0.03 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, decay: float, step: int) -> None:
    """An exponential average of the weights, with a short memory while training is young."""
    decay = min(decay, (1 + step) / (10 + step))
    pairs = zip(average.parameters(), network.parameters(), strict=True)
    kept, current = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
    torch._foreach_lerp_(kept, current, 1 - decay)
