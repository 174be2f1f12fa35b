"""One training in several processes, started by torchrun's launcher, and what they exchange.

Gradients are summed by hand. DistributedDataParallel expects one forward and one backward pass of
one network, and a step here has several, some of them of the second order.
"""

import logging
import os
import pickle
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import c_int
from dataclasses import dataclass, field
from multiprocessing.sharedctypes import RawValue
from pathlib import Path
from signal import SIGKILL
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, distributed

from pipeline.core.errors import TransientError, UserError, reporting_full_disk
from pipeline.core.signals import deferring_signals, exit_with_parent


@dataclass(frozen=True)
class Rank:
    """This process among `count`. `signal` holds the number of a stop signal, or 0."""

    index: int = 0
    count: int = 1
    signal: c_int = field(default_factory=c_int)

    @property
    def is_main(self) -> bool:
        """Only the main rank validates, logs and saves."""
        return self.index == 0

    @torch.no_grad()
    def all_reduce(self, tensors: Sequence[Tensor], factor: float = 1) -> None:
        """Replaces each tensor with its sum over all processes, times `factor`."""
        if self.count > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            parts = flat.mul_(factor).split([tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view(tensor.shape))

    def any(self, *flags: bool) -> list[bool]:
        """Whether each flag is set in any process. It uses the CPU, and never waits for a GPU."""
        votes = torch.tensor(flags, dtype=torch.float32)
        self.all_reduce([votes])
        return [bool(vote) for vote in votes.tolist()]


def launch(work: Callable[[Rank], None], count: int) -> None:
    """Runs a copy of `work` in each of `count` processes.

    A stop signal is left to them to act on, and ends this process only after they have returned.
    """
    if count == 1:
        with deferring_signals((rank := Rank()).signal):
            work(rank)
        return
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    # The processes meet through files and talk on loopback, so that no port is open to others.
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    signal = RawValue(c_int)
    with TemporaryDirectory() as folder, deferring_signals(signal):
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=count,
            max_restarts=0,
            run_id="biorestore",
            rdzv_backend="c10d",
            rdzv_endpoint=f"{folder}/launcher",
            rdzv_configs={"store_type": "file"},
            local_addr="127.0.0.1",
            logs_specs=DefaultLogsSpecs(folder),
            signals_to_handle="SIGQUIT",
        )
        try:
            # As bytes: PyTorch would otherwise give all processes the same tensors' memory.
            elastic_launch(config, _run_rank)(pickle.dumps(work), Path(folder), signal)
        except ChildFailedError as error:
            # The others fail too, once one has been killed.
            killed = any(rank.exitcode == -SIGKILL for rank in error.failures.values())
            failure = Path(folder, "failure")
            if not killed and failure.exists() and failure.stat().st_size:
                raise pickle.loads(failure.read_bytes()) from None
            raise TransientError(
                "A training process was killed: run it again, with a lower "
                "BIORESTORE_MICRO_BATCH if memory ran out."
            ) from None


def _run_rank(work: bytes, folder: Path, signal: c_int) -> None:
    exit_with_parent()  # Only the parent holds the stage's lock.
    rank = Rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), signal)
    torch.set_num_threads(max(1, torch.get_num_threads() // rank.count))
    try:
        with suppress(SystemExit), deferring_signals(signal), reporting_full_disk():
            if cuda := torch.cuda.is_available():
                torch.cuda.set_device(rank.index)
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if cuda else "gloo",
                (folder / "ranks").as_uri(),
                rank=rank.index,
                world_size=rank.count,
            )
            if cuda:  # NCCL takes its memory now, and not after the first step has filled the GPU.
                rank.all_reduce([torch.zeros(1, device="cuda")])
            pickle.loads(work)(rank)
            distributed.destroy_process_group()
    except Exception as error:
        # The first to fail has the cause. The others only find that it has gone.
        with suppress(FileExistsError), (folder / "failure").open("xb") as file:
            is_user_error = isinstance(error, UserError)
            pickle.dump(error if is_user_error else RuntimeError(traceback.format_exc()), file)
        raise SystemExit(1) from None
