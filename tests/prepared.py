"""Tiny inputs for every trainer, made once, and a way to run a stage in this process."""

import shutil
from contextlib import chdir
from importlib import import_module

from pipeline.core import paths
from pipeline.workspace.stages import STAGE_MODULES
from tests.recipes import tiny_stage

TRAINERS = ("iris_prior", "iris_train", "iris_adapt", "face_regressor", "face_train@4")
EVERY_LOSS = {"iris_train": {"adversarial": 0.1, "deconvolution": 32}}
_IRIS = ("sample@iris", "iris_crop", "capture_crop", "iris_prior", "iris_train")
_FACE = ("sample@face", "face_align", "face_morphable", "face_regressor", "face_priors")


def run(name, fingerprint, **sections):
    stage = tiny_stage(name, fingerprint, EVERY_LOSS, **sections)
    import_module(STAGE_MODULES[name]).run(stage)
    return stage


def prepare(folder):
    with chdir(folder):
        for name in (*_IRIS, *_FACE):
            if name == "capture_crop":
                take_captures("L")
            run(name, "prepared")
        shutil.rmtree(paths.STATE)
    return folder


def take_captures(eye):
    shutil.rmtree(paths.CAPTURES, ignore_errors=True)
    for person in range(1, 7):
        shutil.copytree(f"data/sample/iris/00{person}/{eye}", paths.CAPTURES / str(person))


def logged_steps(journal):
    return [point.step for point in journal.points() if point.name == "seconds/step"]
