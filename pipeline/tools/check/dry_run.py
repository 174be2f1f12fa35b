"""Runs a stage's own code in a scratch folder, in a process of its own, and measures it."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import psutil
from joblib.externals.loky import get_reusable_executor

from pipeline.core.errors import UserError, reporting_full_disk
from pipeline.core.progress import logging_to, timing_loops
from pipeline.core.stage import Stage
from pipeline.data.scan import DatasetScan
from pipeline.workspace.stages import STAGE_MODULES


@dataclass(frozen=True)
class DryRun:
    """What a dry run took. `looping` is the part of `seconds` that grows with the data.

    `memory` and `written` are in bytes.
    """

    seconds: float
    looping: float
    memory: int
    written: int


def dry_run(stage: Stage, folder: Path, scan: DatasetScan | None = None) -> DryRun:
    """Runs the stage in `folder`. One that reads a data set is given `scan` in its place."""
    before, started, memory = _folder_size(folder), time.monotonic(), 0
    others = set(psutil.Process().children(recursive=True))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        running = pool.submit(_run_stage, stage, folder, scan)
        while wait([running], 0.5).not_done:
            processes = set(psutil.Process().children(recursive=True)) - others
            memory = max(memory, sum(map(_memory_of, processes)))
        try:
            looping = running.result()
        except BrokenProcessPool:
            raise UserError(
                f"{stage.name} was killed, probably for lack of memory: set BIORESTORE_MICRO_BATCH "
                "to fewer images, which keeps the batch size."
            ) from None
    return DryRun(time.monotonic() - started, looping, memory, _folder_size(folder) - before)


def _run_stage(stage: Stage, folder: Path, scan: DatasetScan | None) -> float:
    module = import_module(STAGE_MODULES[stage.name])
    with (
        chdir(folder),
        logging_to(lambda _: None),
        timing_loops() as seconds,
        reporting_full_disk(),
    ):
        try:
            module.prepare(stage, scan) if scan else module.run(stage)
        finally:
            get_reusable_executor(reuse=True).shutdown()  # Idle workers would delay the exit.
    return sum(seconds)


def _memory_of(process: psutil.Process) -> int:
    """Returns the proportional set size where the system has it, so shared pages count once."""
    with suppress(psutil.Error):
        usage = process.memory_full_info()
        return int(getattr(usage, "pss", usage.rss))
    return 0


def _folder_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
