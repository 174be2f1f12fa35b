"""Real `dvc repro`s, killed, signalled and doubled."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from pipeline.core import paths
from pipeline.tracking.store import tracking_uri
from pipeline.workspace.checkpoint_sync import drop_finished_checkpoints
from pipeline.workspace.initialization import create_workspace
from pipeline.workspace.params_file import update_params
from tests.prepared import EVERY_LOSS, run
from tests.recipes import TINY, recipe
from tests.waiting import is_at_work, wait_for


@pytest.fixture
def repro(trainable, monkeypatch):
    """Starts one stage through DVC, in a process group of its own."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    create_workspace(Path())
    started = []

    def start(name):
        command = "dvc", "repro", "--single-item", name
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(psutil.Popen(command, **pipes, text=True, process_group=0))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def unbroken(name, steps):
    sections = {name.partition("@")[0]: {"steps": steps}}
    update_params(recipe(TINY, EVERY_LOSS, sections))
    shutil.rmtree(run(name, "unbroken", **sections).folder)
    return paths.weights(name).read_bytes()


def saved(name, pattern="*.pt"):
    return list(paths.checkpoints(name).glob(f"*/{pattern}"))


def step_of(name):
    return max((int(path.stem) for path in saved(name)), default=0)


def underway(process, name, beyond):
    wait_for(lambda: process.poll() is not None or step_of(name) > beyond, 200, "step", pause=0.01)
    assert process.poll() is None, process.stdout.read()
    return process


def ends_well(process):
    printed = process.communicate()[0]
    assert process.returncode == 0, printed
    return printed


def test_killed_while_it_saves_a_trainer_ends_as_an_unbroken_one(repro):
    """tests/pipeline/training/test_loop.py resumes every trainer, without DVC."""
    expected = unbroken(name := "face_train@4", 20)
    process = underway(repro(name), name, beyond=3)
    while True:
        os.killpg(process.pid, signal.SIGSTOP)
        time.sleep(0.02)
        if saved(name, "*.partial"):
            break
        assert step_of(name) < 20
        os.killpg(process.pid, signal.SIGCONT)
        time.sleep(0.003)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()

    assert f"resuming after step {step_of(name)}\n" in ends_well(repro(name))
    assert paths.weights(name).read_bytes() == expected
    client = MlflowClient(tracking_uri(), tracking_uri())
    (copy,) = client.search_runs([found.experiment_id for found in client.search_experiments()])
    history = client.get_metric_history(copy.info.run_id, "seconds/step")
    assert sorted(point.step for point in history) == list(range(1, 21))
    assert copy.info.status == "FINISHED"
    assert [path.name for path in saved(name, "*.pt*")] == ["20.pt"]
    drop_finished_checkpoints([name])
    assert not saved(name)


def test_each_way_of_stopping_saves_first_and_leaves_no_process(repro, monkeypatch):
    name = "iris_prior"
    expected = unbroken(name, 100)
    monkeypatch.setenv("BIORESTORE_CHECKPOINT_SECONDS", "9999")
    monkeypatch.setenv("BIORESTORE_WORKERS", "1")

    def logged():
        files = saved(name, "journal/curves.csv")
        return max((len(file.read_text().splitlines()) - 1 for file in files), default=0)

    for stop in (
        lambda dvc: os.killpg(dvc.pid, signal.SIGTERM),
        lambda dvc: os.killpg(dvc.pid, signal.SIGINT),
        lambda dvc: dvc.kill(),
    ):
        before, process = step_of(name), repro(name)
        wait_for(lambda before=before: logged() > before, 200, "step", pause=0.01)
        family = process.children(recursive=True)
        stop(process)
        printed = process.communicate()[0]
        assert before < step_of(name) < 100
        assert f"saved after step {step_of(name)};" in printed
        assert "Traceback" not in printed
        wait_for(lambda family=family: not any(map(is_at_work, family)), 30, "end")
        assert not paths.weights(name).exists()
    ends_well(repro(name))
    assert paths.weights(name).read_bytes() == expected


def test_a_second_repro_is_turned_away_and_ranks_die_with_their_stage(repro, monkeypatch):
    name = "iris_prior"
    update_params(recipe(TINY, {name: {"steps": 10**6}}))
    monkeypatch.setenv("BIORESTORE_PROCESSES", "2")
    first = underway(repro(name), name, beyond=0)
    second = repro(name)
    assert "is busy" in second.communicate()[0]
    underway(first, name, beyond=step_of(name))

    family = first.children(recursive=True)
    next(p for p in reversed(family) if p.cmdline()[-2:] == ["stage", name]).kill()
    wait_for(lambda: not any(map(is_at_work, family)), 60, "end of the ranks")
