"""The loop, under each of the real trainers. tests/test_faults.py kills them."""

import copy
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save

from biorestore import atomic
from pipeline.core import paths
from pipeline.core.errors import UserError, reporting_full_disk
from pipeline.data.manifest import Manifest
from pipeline.face.training.sam3d import SAM3DTask
from pipeline.training.device import Device
from pipeline.training.step import take_step
from tests.prepared import TRAINERS, logged_steps, run, take_captures
from tests.recipes import tiny_stage

pytestmark = pytest.mark.usefixtures("trainable")
SAM3D = "face_train@8"


@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_learns_from_training_people_and_never_opens_the_test_peoples(name, capsys):
    for shard in Path("data/prepared").glob("*/test-*.tar"):
        shard.unlink()
    run(name, "blind")
    folder = paths.IRIS_CROPS if name.startswith("iris") else paths.ALIGNED_FACES
    assert f"on {len(Manifest.read(folder).kept('train'))} images" in capsys.readouterr().err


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


@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_that_dies_resumes_to_the_weights_of_an_unbroken_one(name, monkeypatch, capsys):
    def die_at_step_three(task, batch, step, *others):
        assert step != 3, "died"
        return take_step(task, batch, step, *others)

    steps = {name.partition("@")[0]: {"steps": 18}}  # Every lazy regulariser runs again.
    run(name, "unbroken", **steps)
    expected = paths.weights(name).read_bytes()
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="died"):
        patch.setattr("pipeline.training.loop.take_step", die_at_step_three)
        run(name, "broken", **steps)
    paths.weights(name).unlink()
    assert logged_steps(run(name, "broken", **steps).journal) == list(range(1, 19))
    assert "resuming after step 3" in capsys.readouterr().err
    assert paths.weights(name).read_bytes() == expected


def test_adapting_learns_from_the_captures_by_their_share():
    def adapted(share, eye):
        take_captures(eye)
        run("capture_crop", "any")
        run("iris_adapt", f"{share}{eye}", iris_adapt={"capture_share": share})
        # The tensors alone: the file's limits depend on the captures, whatever their share.
        return save(load_file(paths.weights("iris_adapt")))

    assert adapted(0, "L") == adapted(0, "R")
    assert adapted(1, "L") != adapted(1, "R")


def at_step(step, monkeypatch, action):
    phases = SAM3DTask.phases

    def with_action(task, number):
        yield from phases(task, number)
        if number == step:
            action(task)

    monkeypatch.setattr(SAM3DTask, "phases", with_action)


def resumes_after(step, monkeypatch, capsys):
    assert tiny_stage(SAM3D, "broken").saved_step == step
    assert not paths.weights(SAM3D).exists()
    monkeypatch.undo()
    assert logged_steps(run(SAM3D, "broken").journal) == [1, 2, 3]
    return f"resuming after step {step}" in capsys.readouterr().err


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(UserError, match=r"loss became .* lower face_train\.lr"):
        run(SAM3D, "wild", face_train={"lr": 1e30})
    assert not paths.weights(SAM3D).exists()


def test_weights_that_are_not_finite_never_replace_a_checkpoint(capsys):
    patch = pytest.MonkeyPatch()
    at_step(2, patch, lambda task: next(task.parameters()).data.fill_(torch.nan))
    with pytest.raises(UserError, match=r"by step 3: lower face_train\.lr"):
        run(SAM3D, "broken")
    assert resumes_after(2, patch, capsys)


def test_a_full_disk_leaves_the_last_checkpoint_and_nothing_else(capsys):
    stage, patch = tiny_stage(SAM3D, "broken"), pytest.MonkeyPatch()

    def fill_the_disk(_task):
        # An abandoned write shows which temporary file the next one will use.
        with suppress(InterruptedError), atomic.writing(stage.checkpoint(2)) as file:
            raise InterruptedError
        Path(file.name).symlink_to("/dev/full")

    at_step(1, patch, fill_the_disk)
    with pytest.raises(UserError, match="The disk is full"), reporting_full_disk():
        run(SAM3D, "broken")
    assert {path.name for path in stage.folder.iterdir()} == {"1.pt", "journal"}
    assert resumes_after(1, patch, capsys)


def test_steps_go_on_while_a_checkpoint_is_written_and_dont_change_it(monkeypatch):
    stepped, write, saved = threading.Event(), torch.save, []

    def slow_write(state, file):
        before = copy.deepcopy(state["task"])
        assert stepped.wait(60)
        saved.append(all(map(torch.equal, before.values(), state["task"].values())))
        write(state, file)

    monkeypatch.setattr(torch, "save", slow_write)
    at_step(1, monkeypatch, lambda _: stepped.set())
    assert run(SAM3D, "slow disk").saved_step == 3 and saved == [True] * 3


def test_running_out_of_memory_names_the_micro_batch(capsys):
    patch = pytest.MonkeyPatch()
    at_step(1, patch, lambda _: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UserError, match="BIORESTORE_MICRO_BATCH=1, which keeps the batch of 2"):
        run(SAM3D, "broken")
    assert resumes_after(1, patch, capsys)


def test_a_damaged_checkpoint_is_named():
    checkpoint = run(SAM3D, "done").checkpoint(3)
    checkpoint.write_bytes(checkpoint.read_bytes()[:9999])
    with pytest.raises(UserError, match=r"3\.pt is damaged: delete it"):
        run(SAM3D, "done")
