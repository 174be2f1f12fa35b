"""The checks in order, the quickest first."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from pipeline.core import paths
from pipeline.core.downloads import cache_folder
from pipeline.core.errors import UserError
from pipeline.data.splits import SPLITS
from pipeline.tools.check.downloads import fetch_downloads
from pipeline.tools.check.forecast import READING, Forecaster, ResourceEstimate
from pipeline.tools.check.machine import usable_device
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
        yield f"Device: {device.processes} x {device}."
    if not (downloads_only or stale):
        yield "Every stage is up to date."
        return
    nodes = nodes if downloads_only else [node for node in plan_stages(stale) if node.pool]
    fetch_downloads({node.name for node in nodes}, params)
    yield f"Downloads: all in {cache_folder()}."
    if not downloads_only:
        with _scratch() as folder:
            yield from _forecast(nodes, Forecaster(params, folder, device))


def _forecast(nodes: list[StageNode], forecaster: Forecaster) -> Iterator[str]:
    """Stages that are up to date are rehearsed too, since the later ones need their results."""
    drawing = [node for node in nodes if node.name.startswith("sample@")]
    needs = {node.name: forecaster.draw(node.name) for node in drawing if node.stale}
    for name in (node.name for node in nodes if node.name in READING):
        found = forecaster.read(name).manifest
        counts = ", ".join(f"{len(found.kept(split))} {split}" for split in SPLITS)
        yield f"Images for {name}: {counts}; {len(found.left_out())} files left out."

    yield _ROW.format("Stale stage", "Hours", "Memory, GB", "Disk, GB", "GPU, GB")
    yield from (_row(name, need) for name, need in needs.items())
    for node in (node for node in nodes if node not in drawing):
        need = forecaster.need(node.name, _steps_done(node, nodes, forecaster.params))
        if node.stale:
            needs[node.name] = need
            yield _row(node.name, need)
    seconds, memory, disk, gpu_memory = zip(
        *(vars(n).values() for n in needs.values()), strict=True
    )
    total = ResourceEstimate(sum(seconds), max(memory), sum(disk), max(gpu_memory))
    yield _row("All", total)
    _require_room(total)


def _steps_done(node: StageNode, nodes: list[StageNode], params: Mapping[str, Any]) -> int:
    waits = any(other.stale for other in nodes if other.name in node.after)
    return (
        describe_stage(node.name, params).saved_step if node.name in TRAINING and not waits else 0
    )


def _row(name: str, need: ResourceEstimate) -> str:
    sizes = (
        f"{size / 1e9:.2f}" if size else "" for size in (need.memory, need.disk, need.gpu_memory)
    )
    return _ROW.format(name, f"{need.seconds / 3600:.3f}", *sizes).rstrip()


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
def _scratch() -> Iterator[Path]:
    """In the workspace, as it holds crops of people."""
    folder = paths.DRY_RUN.resolve()
    with FileLock(paths.lock("check")):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder)
