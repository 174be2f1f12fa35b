"""Runs the checks in order, the quickest first."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from biorestore.downloads import cache_folder
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.splits import SPLITS
from pipeline.tools.check.downloads import fetch_downloads
from pipeline.tools.check.forecast import READING, Forecaster, ResourceEstimate
from pipeline.training.device import usable_device
from pipeline.workspace.graph import StageNode, describe_stage, plan_stages
from pipeline.workspace.initialization import checked_params
from pipeline.workspace.stages import TRAINING

_ROW = "{:16}{:>9}{:>12}{:>10}{:>9}"


def check(targets: Sequence[str], downloads_only: bool) -> Iterator[str]:
    """Yields what it finds, line by line, and raises the first thing that would end the run."""
    params = checked_params()
    yield "Parameters: fine."
    nodes = [node for node in plan_stages(targets) if node.pool]
    stale = [node.name for node in nodes if node.stale]
    if not downloads_only:
        device = usable_device()
        yield f"Device: {device.processes()} x {device}."
    if not (downloads_only or stale):
        yield "Every stage is up to date."
        return
    nodes = nodes if downloads_only else [node for node in plan_stages(stale) if node.pool]
    fetch_downloads({node.name for node in nodes}, params)
    yield f"Downloads: all in {cache_folder()}."
    if not downloads_only:
        with _scratch_folder() as folder:
            yield from _forecast(nodes, Forecaster(params, folder, device))


def _forecast(nodes: list[StageNode], forecaster: Forecaster) -> Iterator[str]:
    """Yields the table. Up-to-date stages get a dry run too, as later ones need their outputs."""
    samples = [node for node in nodes if node.name.startswith("sample@")]
    estimates = {node.name: forecaster.generate_sample(node.name) for node in samples if node.stale}
    for name in (node.name for node in nodes if node.name in READING):
        manifest = forecaster.read(name).manifest
        counts = ", ".join(f"{len(manifest.kept(split))} {split}" for split in SPLITS)
        left_out = len(manifest.left_out())
        yield f"Images for {name}: {counts}; {left_out} file{'s' * (left_out != 1)} left out."

    yield _ROW.format("Stale stage", "Hours", "Memory, GB", "Disk, GB", "GPU, GB")
    yield from (_row(name, estimate) for name, estimate in estimates.items())
    for node in (node for node in nodes if node not in samples):
        estimate = forecaster.estimate(node.name, _steps_done(node, nodes, forecaster.params))
        if node.stale:
            estimates[node.name] = estimate
            yield _row(node.name, estimate)
    seconds, memory, disk, gpu_memory = zip(*map(astuple, estimates.values()), strict=True)
    total = ResourceEstimate(sum(seconds), max(memory), sum(disk), max(gpu_memory))
    yield _row("All", total)
    _require_room(total)


def _steps_done(node: StageNode, nodes: list[StageNode], params: Mapping[str, Any]) -> int:
    upstream_is_stale = any(other.stale for other in nodes if other.name in node.after)
    return (
        describe_stage(node.name, params).saved_step
        if node.name in TRAINING and not upstream_is_stale
        else 0
    )


def _row(name: str, estimate: ResourceEstimate) -> str:
    sizes = (
        f"{size / 1e9:.2f}" if size else ""
        for size in (estimate.memory, estimate.disk, estimate.gpu_memory)
    )
    return _ROW.format(name, f"{estimate.seconds / 3600:.3f}", *sizes).rstrip()


def _require_room(total: ResourceEstimate) -> None:
    if total.disk > (free := shutil.disk_usage(".").free):
        raise UserError(
            f"The run needs about {total.disk / 1e9:.1f} GB of disk, and {free / 1e9:.1f} GB is "
            "free: make room."
        )
    if total.memory > (memory := psutil.virtual_memory().total):
        raise UserError(
            f"The run needs about {total.memory / 1e9:.1f} GB of memory, and this machine has "
            f"{memory / 1e9:.1f} GB: lower BIORESTORE_MICRO_BATCH, or the test split's fraction."
        )


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """Provides a temporary folder inside the workspace, because it will hold people's images."""
    folder = paths.DRY_RUN.resolve()
    with FileLock(paths.lock("check")):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder)
