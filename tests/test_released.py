"""What users stored with the released commit opens with today's code.

That commit's own code makes the site: see released_site.py. The tests share it, and the last two
change it. They go through commands where they can, so a move of modules touches only the imports.
"""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir, nullcontext, redirect_stdout
from datetime import date
from pathlib import Path

import dvc  # noqa: F401 (it logs to the stream that it finds on import, which must outlive a test)
import numpy as np
import onnxruntime
import pytest
from mlflow import MlflowClient
from PIL import Image
from safetensors.numpy import load_file

from biorestore_cli.main import app
from pipeline.data.shards import Shards
from pipeline.iris.params import IrisCropParams
from pipeline.site import deployment
from pipeline.site.ingest.run import ingest
from pipeline.tools import runner
from pipeline.training.weights import read_metadata
from pipeline.workspace.graph import describe_stage, plan_stages
from pipeline.workspace.params_file import RetrainParams, read_params
from pipeline.workspace.remote import set_workers_remote
from pipeline.workspace.shared_results import apply_snapshot, fetch_result, published_recipe
from pipeline.workspace.stages import STAGE_MODULES
from pipeline.workspace.storage import open_store
from tests.captures import holding, uploads
from tests.recipes import ROOT
from tests.stand_ins import abs_difference, results

RELEASED = "b9923819a37b4d28f613cd51307f451b8fd51a04"


def biorestore(*arguments):
    with redirect_stdout(io.StringIO()) as printed:
        assert not app(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()


def unpack_released(folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASED], capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"This checkout's history lacks the released commit {RELEASED[:7]}: run `git fetch "
            f"--unshallow`. Git says: {archive.stderr.decode()}",
            pytrace=False,
        )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")


def stale_stages():
    return {node.name for node in plan_stages([]) if node.stale}


def upgrade(top):
    """The steps in CHANGELOG.md. `deploy` has a test below."""
    biorestore("init", ".")
    assert stale_stages() >= set(STAGE_MODULES)
    steps = re.findall(r"^ +(dvc commit .*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    for step in (step for step in steps if not step.endswith("@8")):  # This site has no 8x model.
        subprocess.run([sys.executable, "-m", *step.split()], check=True)
    (top / "stale.txt").write_text(" ".join(stale_stages()))


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """Holds the upgraded workspace `site`, its remote and inbox, and what the release wrote."""
    top, code = tmp_path_factory.mktemp("released"), tmp_path_factory.mktemp("code")
    unpack_released(code)
    built = subprocess.run(
        [sys.executable, "-P", ROOT / "tests/released_site.py"],
        cwd=top,
        env=os.environ | {"PYTHONPATH": str(code), "BIORESTORE_CACHE": str(top / "cache")},
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stdout + built.stderr
    assert (top / "site/pipeline").samefile(code / "pipeline")
    shutil.rmtree(code)  # As an upgrade does.
    with chdir(top / "site"):
        upgrade(top)
        shutil.rmtree("runs/face_train_x4")  # Registering it would take a second export.
    return top


@pytest.fixture(autouse=True)
def facts(top, _own_folders, monkeypatch):
    """What the released code read in its own files."""
    monkeypatch.chdir(top / "site")
    return json.loads((top / "facts.json").read_text())


@pytest.fixture
def mlflow(top):
    return MlflowClient(*[f"sqlite:///{top}/site/.biorestore/mlflow.db"] * 2)


def night(top):
    params, inbox = read_params(), open_store(str(top / "inbox"))
    return ingest(inbox, IrisCropParams.parse(params), RetrainParams.parse(params), date.today())


def pixels(folder):
    (file,) = Path(folder).glob("*.png")
    return np.asarray(Image.open(file))


def test_the_parameters_keep_their_values(facts):
    params = read_params()
    assert {
        section: {key: params[section][key] for key in keys}
        for section, keys in facts["params"].items()
    } == facts["params"]
    assert params["iris_train"]["deconvolution"] == 0
    assert published_recipe() == facts["recipe"]


def test_the_upgrade_keeps_the_trained_stages(top):
    never_run = {"iris_evaluate", "face_train@8", "face_evaluate"}
    assert (
        set((top / "stale.txt").read_text().split()) == {"capture_crop", "iris_adapt"} | never_run
    )


def test_after_deploy_a_worker_fetches_the_trained_stages(top, tmp_path, monkeypatch):
    """With the folder remote in place of S3, and without Prefect's part of `deploy`."""
    monkeypatch.setattr(deployment, "_check_addresses", lambda *_: None)
    monkeypatch.setattr(deployment.S3Store, "create_bucket", lambda _: None)
    monkeypatch.setattr(deployment.runs, "sync", list)  # It has a test of its own.
    deployment.share_workspace(remote := str(top / "remote"), str(top / "inbox"))

    biorestore("init", tmp_path / "worker")
    monkeypatch.chdir(tmp_path / "worker")
    set_workers_remote(remote, {}, tmp_path / "cache")
    apply_snapshot(published_recipe())
    for node in plan_stages(["iris_train"]):
        assert fetch_result(describe_stage(node.name, read_params())), node.name
    weights = "weights/iris_train.safetensors"
    assert Path(weights).read_bytes() == (top / "site" / weights).read_bytes()


def test_manifests_and_shards_hold_the_same_samples(facts):
    for folder, samples in facts["samples"].items():
        shards = Shards(Path(folder))
        assert samples == [
            [row.source, row.person, row.split, hashlib.sha256(shards.read(n, "png")).hexdigest()]
            for n, row in enumerate(shards.rows)
        ]
        assert samples


def test_a_restored_image_is_known_for_what_it_is(top):
    (restored,) = (top / "restored").glob("*.png")
    found = json.loads(biorestore("match", restored, top / "sharp.png", "--json"))
    assert found["restored"] == [str(restored)]


def test_the_champion_restores_over_its_earlier_output(top, tmp_path):
    shutil.copytree(top / "restored", tmp_path / "out")
    biorestore("restore", "iris", top / "blurred.png", tmp_path / "out")
    (row,) = results(tmp_path / "out").values()
    assert (row["status"], row["model"]) == ("restored", "models:/gformer/1")


def test_the_champion_exports_as_the_function_that_was_registered(top, tmp_path, mlflow):
    def output_of(file):
        session = onnxruntime.InferenceSession(file)
        (given,) = session.get_inputs()
        return session.run(None, {given.name: crop.reshape(1, *given.shape[1:])})[0].squeeze()

    crop, champion = np.load(top / "crop.npy"), mlflow.get_model_version("gformer", "1")
    then = output_of(mlflow.download_artifacts(champion.run_id, "model/model.onnx", str(tmp_path)))
    biorestore("export", "iris", tmp_path / "today.onnx")
    assert abs_difference(output_of(tmp_path / "today.onnx"), then).max() <= 1
    assert abs_difference(crop, then).mean() > 2


def test_the_face_model_enlarges_as_it_did(top, tmp_path):
    biorestore("restore", "face", top / "face.png", tmp_path / "out", "--aligned")
    assert abs_difference(pixels(tmp_path / "out"), pixels(top / "enlarged")).max() <= 1


def test_journals_reach_mlflow_whole_and_none_twice(mlflow):
    biorestore("sync")
    copies = mlflow.search_runs([found.experiment_id for found in mlflow.search_experiments()])
    stages = sorted(copy.data.tags["stage"] for copy in copies)
    assert stages == ["face_regressor", "iris_adapt", "iris_prior", "iris_train"]
    (training,) = (copy for copy in copies if copy.data.tags["stage"] == "iris_train")
    with Path("runs/iris_train/curves.csv").open() as file:
        losses = [float(row["loss/l1"]) for row in csv.DictReader(file) if row["loss/l1"]]
    history = mlflow.get_metric_history(training.info.run_id, "loss/l1")
    assert len(losses) == 3
    assert [point.value for point in sorted(history, key=lambda point: point.step)] == losses
    assert len(mlflow.search_model_versions("name = 'gformer'")) == 1


def test_the_ledger_knows_its_captures_and_who_was_forgotten(top, facts):
    for arrivals in ({}, uploads([facts["gone"]], [7])):
        for key, data in arrivals.items():
            (top / "inbox" / key).write_bytes(data)
        found = night(top)
        assert (found.judged, found.ledger.new(), found.ledger.unsettled()) == ([], [], [])
        captures = found.ledger.captures.items()
        assert {digest: [*one.label, one.split] for digest, one in captures} == facts["captures"]
    assert len(facts["captures"]) == 4


def test_status_reads_the_releases_ledger_and_registry(mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.tracking_uri)
    status = json.loads(biorestore("status", "--json"))
    (champion,) = status["champions"]
    assert (champion["version"], champion["since"]) == (1, None)
    assert (status["new_captures"]["count"], status["erasures_waiting"]) == (0, [])


def test_forget_finds_what_the_release_stored(top, facts, mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.tracking_uri)  # As at any deployed site.
    images = [file.read_bytes() for file in (top / "inbox" / facts["kept"]).rglob("*.png")]
    crops = Shards(Path("data/prepared/captures"))
    traces = images + [crops.read(index, "png") for index in range(len(crops))]
    places = "data", ".dvc/cache", top / "remote"
    assert all(holding([trace], place) for trace in traces for place in places)
    biorestore("forget", facts["kept"], "--yes")
    assert not holding(traces, *places)
    assert "forgotten" in mlflow.get_model_version("gformer", "1").tags
    assert night(top).judged == []


def test_the_nightly_stages_run_on_the_kept_ones(monkeypatch):
    monkeypatch.setattr(runner, "publishing", nullcontext)
    for name in ("capture_crop", "iris_adapt"):
        biorestore("stage", name)
    kept, adapted = (
        load_file(f"weights/{name}.safetensors") for name in ("iris_train", "iris_adapt")
    )
    assert all(np.array_equal(kept[name], adapted[name]) for name in kept), "no captures are left"
    assert read_metadata(Path("weights/iris_adapt.safetensors")).limits["good_focus"] > 0.5
