"""Runs one stage: checks the parameters, takes its lock, and keeps and publishes its journal."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.journal import Journal
from pipeline.core.params import closest_name
from pipeline.core.progress import log
from pipeline.core.signals import exiting_on_signals
from pipeline.core.stage import Stage
from pipeline.metrics.results import SUMMARY
from pipeline.site.tombstones import require_no_one_forgotten
from pipeline.site.untracked_captures import require_recorded_captures
from pipeline.tracking.publisher import publishing
from pipeline.workspace.checkpoint_sync import drop_finished_checkpoints, syncing_checkpoints
from pipeline.workspace.graph import describe_stage
from pipeline.workspace.initialization import checked_params
from pipeline.workspace.params_file import read_params
from pipeline.workspace.stages import EVALUATING, PREPARED_FOLDERS, STAGE_MODULES, TRACKED, TRAINING

SECONDS_FOR_LOCK = 60  # A stage whose `dvc` was killed may still be saving.


def run_stage(name: str) -> None:
    if name not in STAGE_MODULES:
        raise UserError(
            f"There is no stage {name}; did you mean {closest_name(name, list(STAGE_MODULES))}?"
        )
    params = checked_params()
    with exiting_on_signals():
        drop_finished_checkpoints(TRAINING)
        with _stage_lock(name):
            stage = describe_stage(name, params)
            if name in TRACKED:
                _run_tracked(stage)
            else:
                _prepare(stage)
            _require_unchanged(stage)
    if name in EVALUATING and not paths.study():  # A study's reports stay in its temporary copy.
        run = Journal(paths.journal(name)).run()
        assert run is not None
        log(Path(run.report, SUMMARY).read_text("utf-8").rstrip())


@contextmanager
def _stage_lock(name: str) -> Iterator[None]:
    lock = FileLock(paths.lock(name))
    try:
        held = lock.acquire(SECONDS_FOR_LOCK)
    except Timeout:
        raise UserError(f"{name} is already running here: wait for it, or end it.") from None
    with held:
        yield


def _prepare(stage: Stage) -> None:
    if stage.name == "capture_crop":
        require_recorded_captures(stage)
    import_module(STAGE_MODULES[stage.name]).run(stage)
    if stage.name in PREPARED_FOLDERS:
        require_no_one_forgotten(PREPARED_FOLDERS[stage.name])


def _run_tracked(stage: Stage) -> None:
    training, journal_output = stage.name in TRAINING, paths.journal(stage.name)
    with publishing(stage.journal), syncing_checkpoints(stage) if training else nullcontext():
        import_module(STAGE_MODULES[stage.name]).run(stage)
        _require_unchanged(stage)
        stage.journal.finish()
        shutil.rmtree(journal_output, ignore_errors=True)
        shutil.copytree(stage.journal.folder, journal_output)
    if not stage.saved_step:
        shutil.rmtree(stage.folder)


def _require_unchanged(stage: Stage) -> None:
    """DVC hashes the inputs after the command, so it would credit this result to edited ones."""
    if describe_stage(stage.name, read_params()).fingerprint != stage.fingerprint:
        raise UserError(
            f"The code, data or parameters of {stage.name} changed while it ran: run it again."
        )
