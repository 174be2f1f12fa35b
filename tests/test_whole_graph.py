"""A tiny `dvc repro` of every stage, in a copy of the project, as a user would run it.

The tests share that workspace and run in order: the last ones change it.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from PIL import Image

from pipeline.data.manifest import Manifest
from pipeline.iris.procedural import Eye, capture
from pipeline.recipe import update_params
from pipeline.runner import MODULES, TRACKED
from tests.recipes import ROOT, TINY, recipe

PROJECT = ("biorestore", "models", "pipeline", "dvc.yaml", "params.yaml", ".gitignore")
PROJECT += (".dvcignore", ".dvc/config", ".dvc/.gitignore")


class Workspace:
    def __init__(self, folder):
        self.folder = folder

    def run(self, *command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def stages_run(self, *arguments):
        lines = self.run("dvc", *arguments).splitlines()
        return {line.split("'")[1] for line in lines if line.startswith("Running stage")}

    def stale(self):
        return set(json.loads(self.run("dvc", "status", "--json")))

    def mlflow(self):
        uri = f"sqlite:///{self.folder}/.biorestore/mlflow.db"
        return MlflowClient(uri, uri)

    def runs(self):
        client = self.mlflow()
        return client.search_runs([found.experiment_id for found in client.search_experiments()])

    @contextmanager
    def edited(self, name, old, new):
        path = self.folder / name
        before = path.read_text()
        assert old in before
        path.write_text(before.replace(old, new, 1))
        yield
        path.write_text(before)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("a workspace"))
    (workspace.folder / ".dvc").mkdir()
    for name in PROJECT:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copyfile
        copy(ROOT / name, workspace.folder / name)
    with chdir(workspace.folder):
        update_params(recipe(TINY))
    workspace.run("git", "init")
    workspace.run("git", "config", "user.name", "Test")
    workspace.run("git", "config", "user.email", "test@example.invalid")
    workspace.run("git", "add", ".")
    workspace.run("git", "commit", "--no-gpg-sign", "--message", "Start")
    assert workspace.stages_run("repro") == set(MODULES)
    return workspace


def test_a_second_repro_runs_nothing(workspace):
    assert workspace.stages_run("repro") == set()


def test_dvc_shows_the_documented_metrics(workspace):
    shown = json.loads(workspace.run("dvc", "metrics", "show", "--json"))[""]["data"]
    iris, face = (shown[f"reports/{branch}/metrics.json"]["data"] for branch in ("iris", "face"))
    for arm in ("clean", "degraded", "restored"):
        rates = [iris[arm][f"tar_at_far_0_{far}"] for far in ("001", "01", "1")]
        assert 0 < rates[0] <= rates[1] <= rates[2] <= 1
        assert iris[arm]["eer"] < 0.5 < iris[arm]["auc"]
    assert iris["clean"]["eer"] < 0.05
    # After three steps a residual network still returns about its input.
    assert iris["restored"]["psnr"] == pytest.approx(iris["degraded"]["psnr"], abs=3)
    assert 0 not in (iris["gain"]["psnr"], face["x4"]["gain"]["psnr"], face["x8"]["gain"]["psnr"])
    assert face["x4"]["bicubic"]["psnr"] > face["x8"]["bicubic"]["psnr"] + 2
    assert face["x4"]["sam3d"]["ssim"] == pytest.approx(face["x4"]["bicubic"]["ssim"], abs=0.1)


def test_dvc_draws_every_plot(workspace):
    plots = json.loads(workspace.run("dvc", "plots", "show", "--json"))
    assert "errors" not in plots
    assert len(plots["data"]) == 4
    assert all(
        json.loads(json.dumps(plot[0]["content"]))["data"] for plot in plots["data"].values()
    )


@pytest.mark.parametrize("branch", ["iris", "face"])
def test_a_report_is_one_file_that_owns_up_to_sample_data(workspace, branch):
    page = (workspace.folder / "reports" / branch / "index.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png') > 10
    assert "http" not in page
    assert "sample data" in page


def test_mlflow_has_each_run_whole(workspace):
    runs, client = workspace.runs(), workspace.mlflow()
    assert sorted(run.data.tags["stage"] for run in runs) == sorted(TRACKED.keys() - {"iris_adapt"})
    commit = workspace.run("git", "rev-parse", "HEAD").strip()
    for run in runs:
        assert run.info.status == "FINISHED"
        assert run.info.run_name.startswith(run.data.tags["stage"])
        assert run.data.tags["mlflow.source.git.commit"] == commit
        assert any(tag.startswith("hash of data/prepared") for tag in run.data.tags)
        assert client.list_artifacts(run.info.run_id, "pictures")
    (gformer,) = (run for run in runs if run.data.tags["stage"] == "iris_train")
    assert gformer.data.params["iris_train.steps"] == gformer.data.params["iris_prior.steps"] == "3"
    assert [p.step for p in client.get_metric_history(gformer.info.run_id, "loss/l1")] == [1, 2, 3]
    registered = {model.name for model in client.search_registered_models()}
    assert registered == {"iris-prior", "gformer", "face-regressor", "sam3d-x4", "sam3d-x8"}


@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("params.yaml", "kid_images: 0", "kid_images: 2", {"iris_prior"}),
        ("params.yaml", "width: 16", "width: 32", {"face_train@4", "face_train@8"}),
        ("pipeline/iris/matcher.py", "_FRAGILE = ", "_FRAGILE = 0 * ", {"iris_evaluate"}),
        ("pipeline/tracking.py", "import os", "import os  # Edited.", set()),
    ],
)
def test_an_edit_makes_only_its_own_stages_stale(workspace, file, old, new, stale):
    with workspace.edited(file, old, new):
        assert workspace.stale() == stale


def test_captures_adapt_the_model_and_leave_the_prior_alone(workspace):
    random = np.random.default_rng(0)
    for person in ("Ann", "Bo", "Cy", "Di"):
        folder = workspace.folder / "data/captures" / person / "L"
        folder.mkdir(parents=True)
        Image.fromarray(capture(Eye.draw(random), random)[0]).save(folder / "1.png")
    assert workspace.stages_run("repro", "iris_adapt") == {"capture_crop", "iris_adapt"}
    rows = Manifest.read(workspace.folder / "data/prepared/captures").kept()
    assert len({row.shard for row in rows}) == 4
    before, after = (
        (workspace.folder / f"weights/{name}.safetensors").read_bytes()
        for name in ("iris_train", "iris_adapt")
    )
    assert before != after


def test_an_experiment_reruns_what_follows_and_commits_no_data(workspace):
    arguments = ["exp", "run", "--name", "slower", "-S", "iris_train.lr=1e-4"]
    assert workspace.stages_run(*arguments) == {"iris_train", "iris_adapt", "iris_evaluate"}
    assert sum(run.info.run_name.endswith("slower") for run in workspace.runs()) == 3
    objects = workspace.run("git", "rev-list", "--all", "--objects").splitlines()
    names = {line.partition(" ")[2] for line in objects} - {"", ".dvc"}
    assert {name for name in names if not name.startswith(PROJECT)} == {"dvc.lock"}


def test_sync_rebuilds_a_lost_store_once(workspace):
    (workspace.folder / ".biorestore").rename(workspace.folder / ".lost")
    assert workspace.run("biorestore", "sync").count("Published") == len(TRACKED)
    assert "Published" not in workspace.run("biorestore", "sync")
