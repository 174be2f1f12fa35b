"""A step's samples, which follow from the seed and the step's number alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from pipeline.seeds import generator_of
from pipeline.training.task import Batch


@dataclass(frozen=True)
class Examples:
    """`load(index, random)` makes one of `count` examples, with no randomness of its own."""

    count: int
    load: Callable[[int, np.random.Generator], Batch]

    def first(self, count: int, device: torch.device) -> Batch:
        """The same batch each time, for validation."""
        indices = range(min(count, self.count))
        batch = _stack([self.load(index, generator_of("validation", index)) for index in indices])
        return {name: values.to(device) for name, values in batch.items()}


class StepBatches(Dataset[Batch]):
    """Item `step` is that step's batch. Each epoch is a new permutation of all the examples."""

    def __init__(self, examples: Examples, batch_size: int, seed: int) -> None:
        self.examples, self.batch_size, self.seed = examples, batch_size, seed

    def __getitem__(self, step: int) -> Batch:
        samples = []
        for position in range(step * self.batch_size, (step + 1) * self.batch_size):
            epoch, offset = divmod(position, self.examples.count)
            index = int(_permutation(self.seed, epoch, self.examples.count)[offset])
            samples.append(self.examples.load(index, generator_of(self.seed, "sample", position)))
        return _stack(samples)


@lru_cache(maxsize=2)
def _permutation(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return generator_of(seed, "epoch", epoch).permutation(count)


def _stack(samples: list[Batch]) -> Batch:
    return {name: torch.stack([sample[name] for sample in samples]) for name in samples[0]}
