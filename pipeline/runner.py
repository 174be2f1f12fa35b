"""Runs one stage: checks the parameters, takes its lock, and keeps and publishes its journal."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

from filelock import FileLock, Timeout

from pipeline import paths
from pipeline.custody import drop_recorded, kept_safe
from pipeline.errors import UserError
from pipeline.face.params import SCALES
from pipeline.graph import describe
from pipeline.params import nearest
from pipeline.publisher import publishing
from pipeline.recipe import read_params, require_folders
from pipeline.site.barring import require_no_one_forgotten
from pipeline.site.hand_filed import require_recorded_captures
from pipeline.stage import Stage
from pipeline.stopping import exiting_on_signals
from pipeline.workspace import check_installation, provide_untracked_folders

PREPARING = {
    "sample@iris": "pipeline.iris.sample",
    "iris_crop": "pipeline.iris.crop",
    "capture_crop": "pipeline.iris.capture_crop",
    "sample@face": "pipeline.face.sample",
    "face_align": "pipeline.face.align",
    "face_morphable": "pipeline.face.morphable",
    "face_priors": "pipeline.face.priors",
}
TRAINING = {
    "iris_prior": "pipeline.iris.prior",
    "iris_train": "pipeline.iris.train",
    "iris_adapt": "pipeline.iris.adapt",
    "face_regressor": "pipeline.face.regressor",
    **{f"face_train@{scale}": "pipeline.face.train" for scale in SCALES},
}
EVALUATING = {"iris_evaluate": "pipeline.iris.evaluate", "face_evaluate": "pipeline.face.evaluate"}
TRACKED = TRAINING | EVALUATING
MODULES = PREPARING | TRACKED
# The stages that read users' files, and where each puts them.
PREPARED = {
    "iris_crop": paths.IRIS_CROPS,
    "capture_crop": paths.CAPTURE_CROPS,
    "face_align": paths.ALIGNED_FACES,
}
SECONDS_FOR_LOCK = 60  # A stage whose `dvc` was killed may still be saving.


def run_stage(name: str) -> None:
    if name not in MODULES:
        raise UserError(f"There is no stage {name}; did you mean {nearest(name, list(MODULES))}?")
    params = checked_params()
    with exiting_on_signals():
        drop_recorded(TRAINING)
        with _alone(name):
            stage = describe(name, params)
            if name in TRACKED:
                _run_tracked(stage)
            else:
                _prepare(stage)
            _require_unchanged(stage)


def checked_params() -> dict[str, Any]:
    """Every stage's, so that a mistake shows now and not after the hours before its own stage."""
    check_installation()
    params = read_params()
    provide_untracked_folders()
    require_folders(params)
    return params


@contextmanager
def _alone(name: str) -> Iterator[None]:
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
    import_module(MODULES[stage.name]).run(stage)
    if stage.name in PREPARED:
        require_no_one_forgotten(PREPARED[stage.name])


def _run_tracked(stage: Stage) -> None:
    training, kept = stage.name in TRAINING, paths.journal(stage.name)
    with publishing(stage.journal), kept_safe(stage) if training else nullcontext():
        import_module(MODULES[stage.name]).run(stage)
        _require_unchanged(stage)
        stage.journal.finish()
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(stage.journal.folder, kept)
    if not stage.saved_step:
        shutil.rmtree(stage.folder)


def _require_unchanged(stage: Stage) -> None:
    """DVC hashes dependencies after the command, and would record this result under the edit."""
    if describe(stage.name, read_params()).fingerprint != stage.fingerprint:
        raise UserError(
            f"The code, data or parameters of {stage.name} changed while it ran: run it again."
        )
