"""The loop, under each of the four real trainers."""

import shutil
from contextlib import chdir
from importlib import import_module

import pytest
import torch

from pipeline import paths
from pipeline.errors import UserError
from pipeline.runner import MODULES
from pipeline.training import loop
from pipeline.training.batches import Examples, StepBatches
from tests.recipes import tiny_stage

IRIS = ("sample@iris", "iris_crop", "iris_prior")
FACE = ("sample@face", "face_align", "face_morphable", "face_regressor", "face_priors")
TRAINERS = ("iris_prior", "iris_train", "face_regressor", "face_train@4")


def run(name, fingerprint, **sections):
    stage = tiny_stage(name, fingerprint, iris_train={"adversarial": 0.1}, **sections)
    import_module(MODULES[name]).run(stage)
    return stage


@pytest.fixture(scope="module")
def _prepared(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("prepared")):
        for name in (*IRIS, *FACE):
            run(name, "prepared")
    return folder


@pytest.fixture
def _workspace(_prepared, monkeypatch):
    shutil.copytree(_prepared, ".", dirs_exist_ok=True)
    monkeypatch.setenv("BIORESTORE_CHECKPOINT_SECONDS", "0")


@pytest.mark.usefixtures("_workspace")
@pytest.mark.parametrize("name", TRAINERS)
def test_a_resumed_run_equals_an_unbroken_one(name, monkeypatch):
    run(name, "unbroken")
    unbroken = paths.weights(name).read_bytes()
    paths.weights(name).unlink()
    taken, take_step = [], loop.take_step

    def breaking_once(task, batch, step, device):
        taken.append(step)
        if taken == [0, 1, 2]:
            raise KeyboardInterrupt
        return take_step(task, batch, step, device)

    monkeypatch.setattr(loop, "take_step", breaking_once)
    with pytest.raises(KeyboardInterrupt):
        run(name, "broken")
    stage = run(name, "broken")
    assert taken == [0, 1, 2, 2]
    assert paths.weights(name).read_bytes() == unbroken
    assert [p.step for p in stage.journal.points() if p.name == "seconds/step"] == [1, 2, 3]


@pytest.mark.usefixtures("_workspace")
def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(UserError, match=r"lower face_train\.lr"):
        run("face_train@8", "wild", face_train={"lr": 1e30})
    assert not paths.weights("face_train@8").exists()


def test_each_epoch_holds_every_example_once_in_a_new_order():
    examples = Examples(10, lambda index, random: {"index": torch.tensor(index)})
    batches = StepBatches(examples, batch_size=4, seed=0)
    first, second = torch.cat([batches[step]["index"] for step in range(5)]).view(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
