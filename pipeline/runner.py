"""Runs one stage: checks the parameters, takes its lock, and keeps and publishes its journal."""

import shutil
from contextlib import nullcontext
from importlib import import_module

from filelock import FileLock, Timeout

from pipeline import paths
from pipeline.errors import UserError
from pipeline.face.params import SCALES
from pipeline.graph import describe
from pipeline.params import nearest
from pipeline.publisher import publishing
from pipeline.recipe import read_params
from pipeline.stage import Stage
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
TRACKED = {
    "iris_prior": "pipeline.iris.prior",
    "iris_train": "pipeline.iris.train",
    "iris_adapt": "pipeline.iris.adapt",
    "iris_evaluate": "pipeline.iris.evaluate",
    "face_regressor": "pipeline.face.regressor",
    **{f"face_train@{scale}": "pipeline.face.train" for scale in SCALES},
    "face_evaluate": "pipeline.face.evaluate",
}
MODULES = PREPARING | TRACKED


def run_stage(name: str) -> None:
    if name not in MODULES:
        raise UserError(f"There is no stage {name}; did you mean {nearest(name, list(MODULES))}?")
    check_installation()
    params = read_params()
    provide_untracked_folders()
    # A stage outlives a `dvc` that was killed, and the next `dvc repro` would start a second.
    lock = FileLock(paths.STATE / "locks" / paths.slug(name), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"{name} is already running here: wait for it, or end it.") from None
    try:
        _run(describe(name, params))
    finally:
        lock.release()


def _run(stage: Stage) -> None:
    tracked, kept = stage.name in TRACKED, paths.journal(stage.name)
    with publishing(stage.journal.folder) if tracked else nullcontext():
        import_module(MODULES[stage.name]).run(stage)
        # DVC hashes dependencies after the command, and would record this result under the edit.
        if describe(stage.name, read_params()).fingerprint != stage.fingerprint:
            raise UserError(
                f"The code, data or parameters of {stage.name} changed while it ran: run it again."
            )
        if tracked:
            stage.journal.finish()
            shutil.rmtree(kept, ignore_errors=True)
            shutil.copytree(stage.journal.folder, kept)
    if tracked:
        shutil.rmtree(stage.journal.folder)
        stage.checkpoint_file.unlink(missing_ok=True)
