"""A tiny `dvc repro` of every stage, from a built wheel, as a user would run it.

The tests share that workspace and run in order: the last ones change it.
"""

import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import requests
from mlflow import MlflowClient
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score, roc_curve

from biorestore.face.alignment import CELEBA_WINDOW
from biorestore.images.pixels import ImageData, resize
from biorestore.iris.matchers.iris_code import encode_frame, hamming_distances
from pipeline.data.manifest import Manifest
from pipeline.data.shards import Shards
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.inference import load_face_restorer
from pipeline.iris.datasets.synthetic import Eye, capture
from pipeline.iris.degradation import probe_degradation
from pipeline.iris.inference import load_iris_restorer
from pipeline.tools.study.face import ablation
from pipeline.training.model_file import ModelFile
from pipeline.workspace.params_file import update_params
from pipeline.workspace.stages import STAGE_MODULES, TRACKED
from tests.recipes import ROOT, TINY, recipe
from tests.stand_ins import abs_difference, eye_frame, resized, results

PACKAGES = ("biorestore", "biorestore_cli", "flows", "models", "pipeline")
SOURCE = (*PACKAGES, "pyproject.toml", "README.md", "LICENSE")
COMMITTED = ("dvc.yaml", "params.yaml", ".gitignore", ".dvcignore")


def borrowing_venv(folder):
    """It sees this one's libraries, but not an editable install, which is a .pth file."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "python"


class Workspace:
    """With a venv of its own, which has biorestore from a wheel and borrows the libraries."""

    def __init__(self, root):
        self.folder, self.source, self.venv = root / "a workspace", root / "source", root / "venv"
        self.folder.mkdir()
        self.source.mkdir()
        for name in SOURCE + COMMITTED:
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copyfile
            copy(ROOT / name, self.source / name)
        self.python = borrowing_venv(self.venv)

    def install(self):
        pip, wheels = (sys.executable, "-m", "pip", "--no-input"), self.source / "dist"
        offline = ("--no-deps", "--no-index", "--disable-pip-version-check")
        self.run(*pip, "wheel", *offline, "--no-build-isolation", "-w", wheels, self.source)
        wheel = next(wheels.iterdir())
        self.run(*pip, "--python", self.python, "install", *offline, "--ignore-installed", wheel)

    def run(self, *command):
        path = os.pathsep.join(map(str, (self.python.parent, Path(sys.executable).parent)))
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ
            | {
                "PATH": path + os.pathsep + os.environ["PATH"],
                "BIORESTORE_CACHE": str(self.folder.parent / "cache"),
            },
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def order_of(self, *arguments):
        lines = self.run("dvc", *arguments).splitlines()
        return [line.split("'")[1] for line in lines if line.startswith("Running stage")]

    def stages_run(self, *arguments):
        return set(self.order_of(*arguments))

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


@contextmanager
def served(python, model):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--model-uri", model, "--port", str(port), "--env-manager", "local"]
    path = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    command = [python, "-m", "mlflow", "models", "serve", *options]
    with subprocess.Popen(command, env=os.environ | path, process_group=0) as server:
        try:
            for _ in range(240):
                assert server.poll() is None
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGTERM)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("whole"))
    workspace.install()
    workspace.run("biorestore", "init", ".")
    for link in ("biorestore", "models", "pipeline"):
        assert (workspace.folder / link).resolve().is_relative_to(workspace.venv)
    with chdir(workspace.folder):
        update_params(recipe(TINY))
    workspace.run("git", "config", "user.name", "Test")
    workspace.run("git", "config", "user.email", "test@example.invalid")
    workspace.run("git", "add", ".")
    workspace.run("git", "commit", "--no-gpg-sign", "--message", "Start")
    order = workspace.order_of("repro")
    assert set(order) == set(STAGE_MODULES)
    assert set(order[:6]).isdisjoint(TRACKED), "all data is read before any training"
    return workspace


def test_a_second_repro_runs_nothing(workspace):
    assert workspace.stages_run("repro") == set()
    assert not any((workspace.folder / ".biorestore/checkpoints").glob("*/*"))


@pytest.fixture(scope="module")
def metrics(workspace):
    files = {name: workspace.folder / f"reports/{name}/metrics.json" for name in ("iris", "face")}
    return {name: json.loads(file.read_text()) for name, file in files.items()}


def test_dvcs_table_of_metrics_fits_a_terminal(workspace):
    header, *rows = workspace.run("dvc", "metrics", "show").splitlines()
    assert header.split() == ["Path", "audit_fails", "psnr_gain", "tar", "tar_gain"]
    assert len(rows) == 2 and max(map(len, [header, *rows])) <= 80


def mean_psnr(images, references):
    errors = np.square(np.array(images, float) - references).reshape(len(images), -1).mean(axis=1)
    return np.mean(10 * np.log10(255**2 / errors.clip(min=1 / 12)))


def test_the_iris_metrics_are_scikit_learns_for_the_test_people(workspace, metrics):
    crops = Shards(workspace.folder / "data/prepared/iris", "test")
    weights = workspace.folder / "weights/iris_adapt.safetensors"
    clean = [crops.image(index) for index in range(len(crops))]
    degraded = [
        probe_degradation(row.key, "paper").apply(image)
        for row, image in zip(crops.rows, clean, strict=True)
    ]
    restored = load_iris_restorer(ModelFile(weights, "")).network(degraded)
    eyes = np.array([row.person + row.eye for row in crops.rows])
    trials = ~np.eye(len(eyes), dtype=bool)  # A probe never meets its own source image.
    genuine, gallery = (eyes[:, None] == eyes)[trials], list(map(encode_frame, clean))

    for condition, probes in {"clean": clean, "degraded": degraded, "restored": restored}.items():
        reported = metrics["iris"][condition]
        scores = -hamming_distances(list(map(encode_frame, probes)), gallery)[trials].round(4)
        far, tar, _ = roc_curve(genuine, scores, drop_intermediate=False)
        assert reported["auc"] == pytest.approx(roc_auc_score(genuine, scores), abs=1e-4)
        for name, level in {"001": 0.001, "01": 0.01, "1": 0.1}.items():
            expected = tar[far <= level].max()
            assert reported[f"tar_at_far_0_{name}"] == pytest.approx(expected, abs=1e-5)
        if condition != "clean":
            assert reported["psnr"] == pytest.approx(mean_psnr(probes, clean), abs=1e-3)
    assert metrics["iris"]["clean"]["eer"] == 0
    assert metrics["iris"]["degraded"]["d_prime"] < metrics["iris"]["clean"]["d_prime"] / 2
    gain = mean_psnr(restored, clean) - mean_psnr(degraded, clean)
    assert abs(gain) > 2e-3, "or the two conditions could be mixed up unseen"
    assert metrics["iris"]["gain"]["psnr"] == pytest.approx(gain, abs=1e-3)


@pytest.mark.parametrize("scale", [4, 8])
def test_the_face_metrics_are_what_pillow_and_the_restorer_give(workspace, metrics, scale):
    shards = Shards(workspace.folder / "data/prepared/face", "test")
    faces = [shards.image(index) for index in range(len(shards))]
    small = [Image.fromarray(face).resize((128 // scale,) * 2, Image.BICUBIC) for face in faces]
    weights = workspace.folder / f"weights/face_train_x{scale}.safetensors"
    restore = load_face_restorer(ModelFile(weights, ""), None)
    bicubic = mean_psnr([image.resize((128, 128), Image.BICUBIC) for image in small], faces)
    sam3d = mean_psnr([restore(ImageData(np.array(image))).output.pixels for image in small], faces)
    assert abs(sam3d - bicubic) > 2e-3, "or the two methods could be mixed up unseen"
    reported = {name: values["psnr"] for name, values in metrics["face"][f"x{scale}"].items()}
    expected = {"bicubic": bicubic, "sam3d": sam3d, "gain": sam3d - bicubic}
    assert reported == pytest.approx(expected, abs=1e-3)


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
    assert sorted(run.data.tags["stage"] for run in runs) == sorted(TRACKED)
    commit = workspace.run("git", "rev-parse", "HEAD").strip()
    for run in runs:
        assert run.info.status == "FINISHED"
        assert run.info.run_name.startswith(run.data.tags["stage"])
        assert [used.dataset.name for used in run.inputs.dataset_inputs] == ["sample data"]
        assert run.data.tags["mlflow.source.git.commit"] == commit
        assert any(tag.startswith("hash of data/prepared") for tag in run.data.tags)
        pictures = client.list_artifacts(run.info.run_id, "pictures")
        assert pictures or "limits/min_texture" in run.data.metrics
    (gformer,) = (run for run in runs if run.data.tags["stage"] == "iris_train")
    assert gformer.data.params["iris_train.steps"] == gformer.data.params["iris_prior.steps"] == "3"
    assert [p.step for p in client.get_metric_history(gformer.info.run_id, "loss/l1")] == [1, 2, 3]
    registered = {model.name for model in client.search_registered_models()}
    assert registered == {"gformer", "sam3d-x4", "sam3d-x8"}


@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("params.yaml", "kid_images: 0", "kid_images: 2", {"iris_prior"}),
        ("params.yaml", "width: 16", "width: 32", {"face_train@4", "face_train@8"}),
        ("pipeline/tracking/store.py", "import os", "import os  # Edited.", set()),
    ],
)
def test_an_edit_makes_only_its_own_stages_stale(workspace, file, old, new, stale):
    with workspace.edited(file, old, new):
        assert workspace.stale() == stale


def test_the_workspaces_models_restore_and_own_up_to_sample_data(workspace, tmp_path):
    Image.fromarray(resized(eye_frame(1)[0], 0.3)).save(tmp_path / "iris.png")
    Image.fromarray(resize(draw_portrait(0, 999, 0).image, 16)).save(tmp_path / "face.png")
    for branch, *options in (("iris",), ("face", "--aligned", "--scale", "8")):
        image = tmp_path / f"{branch}.png"
        workspace.run("biorestore", "restore", branch, image, tmp_path / "out", *options)
        (row,) = results().values()
        assert row["status"] == "restored"
        assert "sample data" in row["warning"]


def test_a_registered_version_serves_where_biorestore_is_not_installed(workspace, tmp_path):
    python, version = borrowing_venv(tmp_path / "bare"), workspace.mlflow().get_model_version
    assert subprocess.run([python, "-c", "import biorestore"], capture_output=True).returncode
    crops = np.array([CELEBA_WINDOW.crop(draw_portrait(0, 999, 0).image, 32)])
    with served(python, version("sam3d-x4", 1).source) as address:
        reply = requests.post(f"{address}/invocations", json={"inputs": {"crops": crops.tolist()}})
    weights = workspace.folder / "weights/face_train_x4.safetensors"
    expected = load_face_restorer(ModelFile(weights, ""), None)(ImageData(crops[0])).output.pixels
    assert abs_difference(reply.json()["predictions"]["restored"][0], expected).max() <= 1

    script = "import mlflow, numpy, sys; model = mlflow.pyfunc.load_model(sys.argv[1]); "
    script += "print(model.predict(numpy.full((3, 128, 128), 99, 'uint8'))['restored'].mean())"
    mean = subprocess.check_output([python, "-c", script, version("gformer", 1).source])
    assert float(mean) == pytest.approx(99, abs=3)


def test_a_study_shares_stages_resumes_and_leaves_the_workspace_as_it_was(workspace):
    def state():
        files = [*workspace.folder.glob("*.*l*"), *workspace.folder.glob("weights/*")]
        versions = len(workspace.mlflow().search_model_versions())
        return workspace.run("git", "status", "--short"), [f.read_bytes() for f in files], versions

    kept = {"bicubic", "sam3d", "sam3d-alone"}
    skips = [f"--skip={row.name}" for row in ablation(recipe()).rows if row.name not in kept]
    before, known = state(), {run.info.run_id for run in workspace.runs()}
    tables = []
    for _ in range(2):
        workspace.run("biorestore", "study", "sam3d-ablation", *skips)
        tables.append((workspace.folder / "reports/studies/sam3d-ablation/table.csv").read_text())
    assert state() == before
    assert tables[0] == tables[1]
    rows = {
        r["row"]: r for r in csv.DictReader(tables[0].splitlines()) if "PSNR at 4x" in r["measure"]
    }
    metrics = json.loads((workspace.folder / "reports/face/metrics.json").read_text())
    assert float(rows["sam3d"]["value"]) == pytest.approx(metrics["x4"]["sam3d"]["psnr"], abs=1e-3)
    assert float(rows["sam3d"]["change"]) != 0
    assert rows["sam3d"]["experiment"] in workspace.run("dvc", "exp", "list")

    new = {
        run.data.tags.get("stage"): run for run in workspace.runs() if run.info.run_id not in known
    }
    parent = new.pop(None).info.run_id
    assert len(workspace.runs()) == len(known) + 4
    assert {stage: run.data.tags["mlflow.parentRunId"] for stage, run in new.items()} == (
        dict.fromkeys(("face_train@4", "face_train@8", "face_evaluate"), parent)
    )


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
        load_file(workspace.folder / f"weights/{name}.safetensors")["to_correction.weight"]
        for name in ("iris_train", "iris_adapt")
    )
    assert not before.equal(after)


def test_an_experiment_reruns_what_follows_and_commits_no_data(workspace):
    arguments = ["exp", "run", "--name", "slower", "-S", "iris_train.lr=1e-4"]
    assert workspace.stages_run(*arguments) == {"iris_train", "iris_adapt", "iris_evaluate"}
    assert sum(" · slower · " in run.info.run_name for run in workspace.runs()) == 3
    objects = workspace.run("git", "rev-list", "--all", "--objects").splitlines()
    names = {line.partition(" ")[2] for line in objects} - {"", ".dvc"}
    assert {name for name in names if not name.startswith((*COMMITTED, ".dvc/"))} == {"dvc.lock"}


def test_sync_rebuilds_a_lost_store_once(workspace):
    (workspace.folder / ".biorestore").rename(workspace.folder / ".lost")
    assert workspace.run("biorestore", "sync").count("Published") == len(TRACKED)
    assert "Published" not in workspace.run("biorestore", "sync")


def test_an_upgrade_makes_the_stages_that_it_touches_stale(workspace):
    assert workspace.stale() == set()
    matcher = workspace.source / "biorestore/iris/matchers/iris_code.py"
    matcher.write_text(matcher.read_text().replace("_FRAGILE_SHARE = ", "_FRAGILE_SHARE = 0 * "))
    workspace.install()
    matching = {"iris_crop", "capture_crop", "iris_train", "iris_adapt", "iris_evaluate"}
    assert workspace.stale() == matching  # The training curves are of recognition too.
