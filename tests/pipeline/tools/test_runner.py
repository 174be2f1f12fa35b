import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from filelock import FileLock

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.tools import runner
from pipeline.tools.runner import run_stage
from pipeline.workspace.checkpoint_sync import drop_finished_checkpoints, syncing_checkpoints
from pipeline.workspace.graph import describe_stage
from pipeline.workspace.params_file import read_params, update_params
from pipeline.workspace.stages import TRACKED
from tests.recipes import ROOT, SAMPLE_DATA

GRAPH = "stages:\n  face_priors: {cmd: 'true', deps: [input], params: [face_priors]}\n"


@pytest.fixture(autouse=True)
def _workspace(monkeypatch):
    shutil.copy(ROOT / "params.yaml", ".")
    update_params(SAMPLE_DATA)
    Path("dvc.yaml").write_text(GRAPH)
    Path("input").write_text("before")
    dvc("init", "--no-scm")
    monkeypatch.setattr("pipeline.face.stages.priors.run", lambda stage: None)


def dvc(*arguments):
    subprocess.run([sys.executable, "-m", "dvc", *arguments, "--quiet"], check=True)


def test_a_stage_fails_if_its_input_changed_while_it_ran(monkeypatch):
    run_stage("face_priors")
    monkeypatch.setattr(
        "pipeline.face.stages.priors.run", lambda stage: Path("input").write_text("after")
    )
    with pytest.raises(UserError, match="changed while it ran"):
        run_stage("face_priors")


def test_a_run_whose_input_changed_is_never_finished_for_mlflow(monkeypatch):
    def run(stage):
        journals.append(stage.begin_run("title", "CPU"))
        Path("input").write_text("after")

    journals = []
    monkeypatch.setitem(TRACKED, "face_priors", "")
    monkeypatch.setattr(runner, "publishing", nullcontext)
    monkeypatch.setattr("pipeline.face.stages.priors.run", run)
    with pytest.raises(UserError, match="changed while it ran"):
        run_stage("face_priors")
    assert journals[0].run().finished is None


def test_an_experiments_copy_sees_the_real_workspaces_captures(monkeypatch, tmp_path):
    (tmp_path / "real/data/captures/ann").mkdir(parents=True)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "real"))
    run_stage("face_priors")
    assert Path("data/captures/ann").is_dir()


def test_a_stage_never_runs_twice_at_once(monkeypatch):
    monkeypatch.setattr(runner, "SECONDS_FOR_LOCK", 0)
    with FileLock(paths.lock("face_priors")), pytest.raises(UserError, match="already running"):
        run_stage("face_priors")


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("face_regressor", "backbone", "resnet50.a1"),
        ("iris_crop", "source", "data/raw/irises"),
        ("face_morphable", "folder", "basel"),
        ("iris_evaluate", "split", "validation"),
    ],
)
def test_any_stage_reports_another_stages_wrong_parameter(section, key, value):
    update_params({section: {key: value}})
    with pytest.raises(UserError, match=rf"{section}\.{key} is '?{value}"):
        run_stage("face_priors")


def save_checkpoint():
    """Saves a checkpoint. Returns the stage, and the step from which it resumed."""
    stage = describe_stage("face_priors", read_params())
    with syncing_checkpoints(stage):
        resumed = stage.saved_step
        stage.begin_run("title", "CPU")
        stage.checkpoint(5).touch()
    return stage, resumed


def test_only_the_same_inputs_resume_and_the_last_two_are_kept():
    assert [save_checkpoint()[1], save_checkpoint()[1]] == [0, 5]
    Path("input").write_text("after")
    assert save_checkpoint()[1] == 0
    update_params({"face_priors": {"render_size": 32}})
    assert save_checkpoint()[1] == 0
    assert len(list(paths.checkpoints("face_priors").iterdir())) == 2
    update_params({"face_priors": {"render_size": 64}})
    assert save_checkpoint()[1] == 5


def test_a_checkpoint_stays_until_its_training_has_finished_and_dvc_has_recorded_it():
    def kept():
        drop_finished_checkpoints(["face_priors"])
        return stage.checkpoint(5).exists()

    stage, _ = save_checkpoint()
    stage.journal.finish()
    assert kept()
    dvc("repro")
    save_checkpoint()  # `dvc repro --force` starts the training again like this.
    assert kept()
    stage.journal.finish()
    assert not kept()


def test_an_evaluation_ends_with_its_summary(monkeypatch, capsys):
    def evaluate(stage):
        stage.begin_run("title", "CPU", report=".")
        Path("summary.txt").write_text("It helps.\nReport: index.html\n\n")

    Path("dvc.yaml").write_text(GRAPH.replace("face_priors", "face_evaluate"))
    monkeypatch.setattr("pipeline.face.stages.evaluate.run", evaluate)
    monkeypatch.setattr(runner, "publishing", nullcontext)
    run_stage("face_evaluate")
    assert capsys.readouterr().err.endswith("It helps.\nReport: index.html\n")
