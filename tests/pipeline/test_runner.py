import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from pipeline.errors import UserError
from pipeline.runner import run_stage
from tests.recipes import ROOT

GRAPH = "stages:\n  face_priors: {cmd: 'true', deps: [input], params: [face_priors]}\n"


@pytest.fixture(autouse=True)
def _workspace():
    shutil.copy(ROOT / "params.yaml", ".")
    Path("dvc.yaml").write_text(GRAPH)
    Path("input").write_text("before")
    subprocess.run([sys.executable, "-m", "dvc", "init", "--quiet", "--no-scm"], check=True)


def test_a_stage_fails_if_its_input_changed_while_it_ran(monkeypatch):
    monkeypatch.setattr("pipeline.face.priors.run", lambda stage: None)
    run_stage("face_priors")
    monkeypatch.setattr("pipeline.face.priors.run", lambda stage: Path("input").write_text("after"))
    with pytest.raises(UserError, match="changed while it ran"):
        run_stage("face_priors")


def test_an_experiments_copy_sees_the_real_workspaces_captures(monkeypatch, tmp_path):
    (tmp_path / "real/data/captures/ann").mkdir(parents=True)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "real"))
    monkeypatch.setattr("pipeline.face.priors.run", lambda stage: None)
    run_stage("face_priors")
    assert Path("data/captures/ann").is_dir()


def test_a_stage_never_runs_twice_at_once():
    with (
        FileLock(".biorestore/locks/face_priors"),
        pytest.raises(UserError, match="already running"),
    ):
        run_stage("face_priors")
