"""Two processes with gloo, standing in for two GPUs."""

import multiprocessing
import os
import signal
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.training import loop
from pipeline.training.distributed import launch
from tests.prepared import TRAINERS, logged_steps, run
from tests.recipes import tiny_stage

pytestmark = pytest.mark.usefixtures("trainable")
SAM3D, UNEVEN = "face_train@4", {"batch_size": 5, "steps": 4}


@pytest.fixture
def in_each(monkeypatch):
    """Two processes, in which a function of this module gets the work and the rank."""

    def install(function):
        monkeypatch.setenv("BIORESTORE_PROCESSES", "2")
        monkeypatch.setattr(loop, "launch", lambda work, n: launch(partial(function, work), n))

    yield install
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A stop leaves both ignored.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def keeping_weights(start_method, work, rank):
    multiprocessing.set_start_method(start_method, force=True)
    work(rank)
    torch.save(work.args[1].state_dict(), f"rank{rank.index}.pt")


@pytest.mark.parametrize("name", TRAINERS)
def test_the_ranks_weights_stay_equal(name, in_each, monkeypatch):
    """Step 0 has R1 and path length. There is one shard, and so fewer than loaders."""
    in_each(partial(keeping_weights, "spawn" if name == "iris_adapt" else "fork"))
    monkeypatch.setenv("BIORESTORE_WORKERS", "1" if name == "iris_adapt" else "2")
    monkeypatch.setenv("BIORESTORE_MICRO_BATCH", "2")
    points = run(name, "two", **{name.partition("@")[0]: UNEVEN}).journal.points()
    first, second = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    assert [key for key in first if not first[key].equal(second[key])] == []
    if name == "iris_prior":
        assert {"loss/r1", "loss/path_length"} < {point.name for point in points}


def stopping_the_second_at_once(work, rank):
    if rank.index == 1:
        os.kill(os.getpid(), signal.SIGTERM)
    work(rank)


def test_processes_and_micro_batches_may_change_at_a_checkpoint_and_keep_the_batch(
    in_each, monkeypatch
):
    def trained(fingerprint, **changes):
        journal = run(SAM3D, fingerprint, face_train=UNEVEN | changes).journal
        assert logged_steps(journal) == [1, 2, 3, 4]
        return torch.cat([values.flatten() for values in load_file(paths.weights(SAM3D)).values()])

    plain, other_batch = trained("plain"), trained("other", batch_size=3)
    in_each(stopping_the_second_at_once)
    with pytest.raises(SystemExit, match="143"):
        trained("mixed")
    assert tiny_stage(SAM3D, "mixed").saved_step == 1
    monkeypatch.setattr(loop, "launch", launch)
    monkeypatch.setenv("BIORESTORE_PROCESSES", "3")
    monkeypatch.setenv("BIORESTORE_MICRO_BATCH", "1")
    assert (trained("mixed") - plain).norm() < (other_batch - plain).norm() / 100


def failing_in_the_second(work, rank):
    if rank.index == 1:
        Path("/dev/full").write_bytes(bytes(1))
    work(rank)


def test_one_ranks_fault_ends_all_in_its_own_sentence(in_each, capfd):
    in_each(failing_in_the_second)
    with pytest.raises(UserError, match="The disk is full"):
        run(SAM3D, "full")
    assert "Traceback" not in capfd.readouterr().err


def killing_the_second(work, rank):
    if rank.index == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    work(rank)


def test_a_killed_rank_is_named_as_the_cause(in_each):
    in_each(killing_the_second)
    with pytest.raises(UserError, match=r"was killed.*BIORESTORE_MICRO_BATCH"):
        run(SAM3D, "killed")


def signalling_the_parent(work, rank):
    if rank.index == 0:
        os.kill(os.getppid(), signal.SIGTERM)
    work(rank)


def test_a_signal_to_the_stage_makes_its_ranks_save(in_each, monkeypatch):
    monkeypatch.setenv("BIORESTORE_CHECKPOINT_SECONDS", "9999")
    in_each(signalling_the_parent)
    with pytest.raises(SystemExit, match="143"):
        run(SAM3D, "signalled", face_train={"steps": 1000})
    assert 0 < tiny_stage(SAM3D, "signalled").saved_step < 1000
