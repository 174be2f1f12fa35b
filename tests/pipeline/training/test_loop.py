"""The loop, under each of the four real trainers."""

import shutil
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save

from pipeline import paths
from pipeline.data.manifest import Manifest
from pipeline.errors import UserError
from pipeline.runner import MODULES
from pipeline.training import loop
from pipeline.training.batches import Examples, StepBatches
from pipeline.training.device import Device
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
@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_learns_from_training_people_and_never_opens_the_test_peoples(name, capsys):
    for shard in Path("data/prepared").glob("*/test-*.tar"):
        shard.unlink()
    run(name, "blind")
    folder = paths.IRIS_CROPS if name.startswith("iris") else paths.ALIGNED_FACES
    assert f"on {len(Manifest.read(folder).kept('train'))} images" in capsys.readouterr().err


@pytest.mark.usefixtures("_workspace")
@pytest.mark.parametrize("name", TRAINERS)
def test_a_gpus_precision_and_loader_workers_give_about_the_same_losses(name, monkeypatch):
    def first_losses(fingerprint):
        points = run(name, fingerprint).journal.points()
        return {p.name: p.value for p in points if p.step == 1 and p.name.startswith("loss/")}

    plain = first_losses("plain")
    monkeypatch.setattr(Device, "best", lambda: Device(torch.device("cpu"), bf16=True))
    monkeypatch.setenv("BIORESTORE_WORKERS", "2")
    rounded = first_losses("rounded")
    assert plain
    assert rounded == pytest.approx(plain, rel=0.1, abs=1e-3)


@pytest.mark.usefixtures("_workspace")
def test_adapting_learns_from_the_captures_by_their_share():
    def adapted(share, captures):
        shutil.rmtree(paths.CAPTURES, ignore_errors=True)
        for person in range(1, 7):
            shutil.copytree(f"data/sample/iris/00{person}/{captures}", paths.CAPTURES / str(person))
        run("capture_crop", "any")
        run("iris_adapt", f"{share}{captures}", iris_adapt={"capture_share": share})
        # The tensors alone: the file's limits depend on the captures, whatever their share.
        return save(load_file(paths.weights("iris_adapt")))

    run("iris_train", "base")
    assert adapted(0, "L") == adapted(0, "R")
    assert adapted(1, "L") != adapted(1, "R")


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
