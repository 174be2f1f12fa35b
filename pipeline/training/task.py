"""What the loop needs to know of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from biorestore.images.pixels import Pixels
from pipeline.training.device import Device

Batch = dict[str, Tensor]
Losses = dict[str, Tensor]
LossFunction = Callable[[Batch], Losses]


def weights_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


@dataclass(frozen=True)
class Phase:
    """One update of one optimiser, which minimises the sum of the named, weighted losses."""

    optimizer: torch.optim.Optimizer
    losses: LossFunction
    clip: float = 0  # The largest gradient norm, or 0 for no clipping.
    compilable: bool = True  # Not with a second derivative, or with shapes that depend on values.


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
    smallest_batch = 1  # The fewest samples that one forward pass can take.
    busy_batch = 4  # The fewest that keep a GPU busy for longer than the ranks take to exchange.

    def set_world_size(self, processes: int) -> None:
        """Called before the first step, with the number of processes that share each batch."""

    def statistics(self) -> list[Tensor]:
        """The buffers that forward passes change, which are averaged over processes each step."""
        return []

    @abstractmethod
    def phases(self, step: int) -> Iterator[Phase]:
        """Each phase is applied before the next is asked for."""

    @abstractmethod
    def validate(self, device: Device) -> Validation:
        """Called in evaluation mode, without gradients."""
