"""A step's samples, which follow from the seed and the step's number alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from pipeline.core.seeds import rng_for
from pipeline.core.signals import ignore_signals
from pipeline.training.device import Device
from pipeline.training.task import Batch


@dataclass(frozen=True)
class Examples:
    """`load(index, random)` makes one of `count` examples, with no randomness of its own."""

    count: int
    load: Callable[[int, np.random.Generator], Batch]

    def first(self, count: int, device: torch.device) -> Batch:
        """The first examples, as the same batch each time, for validation."""
        indices = range(min(count, self.count))
        batch = _stack([self.load(index, rng_for("validation", index)) for index in indices])
        return {name: values.to(device) for name, values in batch.items()}


class StepBatches(Dataset[Batch]):
    """Item `step` is one rank's share of a batch that doesn't depend on the number of ranks.

    Each epoch is a new permutation of all the examples, whatever shards they lie in.
    """

    def __init__(
        self, examples: Examples, batch_size: int, seed: int, rank: int = 0, ranks: int = 1
    ) -> None:
        self.examples, self.batch_size, self.seed = examples, batch_size, seed
        self.share, self.ranks = slice(rank, None, ranks), ranks

    def __getitem__(self, step: int) -> Batch:
        samples = []
        for position in range(step * self.batch_size, (step + 1) * self.batch_size)[self.share]:
            epoch, offset = divmod(position, self.examples.count)
            index = int(_permutation(self.seed, epoch, self.examples.count)[offset])
            samples.append(self.examples.load(index, rng_for(self.seed, "sample", position)))
        return _stack(samples)


@contextmanager
def loading(batches: StepBatches, steps: range, device: Device) -> Iterator[Iterator[Batch]]:
    """Yields an iterator over the steps' batches, and stops its workers afterwards."""
    workers = device.loader_workers(batches.ranks)
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        # A rank was spawned, and would spawn its workers too, at a gigabyte each.
        multiprocessing_context="fork" if workers else None,
        pin_memory=device.device.type == "cuda",
        worker_init_fn=ignore_signals,
    )
    iterator: Any = iter(loader)
    try:
        yield iterator
    finally:
        if loader.num_workers:
            iterator._shutdown_workers()  # At exit, Python would signal them and wait for ever.


@lru_cache(maxsize=2)
def _permutation(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return rng_for(seed, "epoch", epoch).permutation(count)


def _stack(samples: list[Batch]) -> Batch:
    return {name: torch.stack([sample[name] for sample in samples]) for name in samples[0]}
