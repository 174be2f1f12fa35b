import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from pipeline.workspace.params_file import read_params, update_params
from tests.files import write_images
from tests.recipes import ROOT, recipe


@pytest.fixture(autouse=True)
def _workspace():
    shutil.copy(ROOT / "params.yaml", ".")
    update_params(recipe())


@pytest.mark.parametrize(
    ("modules", "unused"),
    [
        ("biorestore_cli.main", "torch dvc mlflow numpy"),
        ("pipeline.tools.serve.run, pipeline.tools.restore.folder", "torch dvc mlflow"),
        (
            "pipeline.tools.runner, pipeline.iris.stages.crop, pipeline.face.stages.align",
            "torch mlflow prefect",
        ),
        (
            "pipeline.tools.runner, pipeline.face.stages.train",
            "mlflow prefect albumentations spandrel lpips",
        ),
    ],
)
def test_help_and_stages_import_only_what_they_use(modules, unused):
    check = f"import sys, {modules}; print(set({unused.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_help_puts_every_command_under_one_of_three_readers(biorestore):
    text = biorestore("--help")
    assert re.findall(r"For the (\w+)", text) == ["researcher", "operator", "engineer"]
    assert "Commands" not in text  # Typer's heading for those that have no panel.


def test_the_version_is_the_projects(biorestore):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert biorestore("--version") == f"biorestore {version}\n"


def test_use_prints_changes_and_keeps_comments_and_data(biorestore):
    params = Path("params.yaml")
    params.write_text(
        params.read_text().replace("source: data/sample/iris", "source: data/own/eyes00")
    )
    before = params.read_text()
    assert "face_morphable.model: builtin -> basel" in biorestore("use", "paper")
    assert read_params()["iris_train"]["steps"] == 91336
    assert params.read_text().count("#") == before.count("#")
    biorestore("use", "demo")
    assert params.read_text().split() == before.split()


def test_inspect_counts_and_names_what_is_left_out(biorestore):
    Path("params.yaml").unlink()  # It needs no workspace.
    write_images("set", "ann/L/1.png", "ann/R/1.png", "bo/L/1.png")
    Path("set/bo/L/2.png").write_text("not an image")
    summary = json.loads(biorestore("inspect", "iris", "set", "--json"))
    assert (summary["images"], summary["people"], summary["eyes"]) == (3, 2, 3)
    assert sum(summary["splits"].values()) == 3
    assert summary["left_out"] == [{"file": "bo/L/2.png", "reason": "not a readable image"}]
    assert "bo/L/2.png" in biorestore("inspect", "iris", "set")


def test_add_tracks_folders_and_zips_and_shows_git_only_the_pointer(biorestore):
    shutil.copy(ROOT / ".gitignore", ".")
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run([sys.executable, "-m", "dvc", "init", "--quiet"], check=True)
    write_images(".elsewhere", "one/ann/L/1.png", "two/bo/L/1.png")
    archive = shutil.make_archive(".elsewhere/two", "zip", ".elsewhere/two")
    biorestore("add", "iris", ".elsewhere/one", archive)
    assert read_params()["iris_crop"]["source"] == "data/raw/iris"
    assert json.loads(biorestore("inspect", "iris", "data/raw/iris", "--json"))["people"] == 2
    seen = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", "data"])
    assert seen.split() == [b"data/raw/iris.dvc"]
    shutil.rmtree("data/raw/iris")
    subprocess.run([sys.executable, "-m", "dvc", "checkout", "--quiet"], check=True)
    assert Path("data/raw/iris/two.zip").exists()

    write_images(".elsewhere", "three/ann/L/2.png")
    Path(".elsewhere/three/cut.zip").write_text("half a zip")
    assert "damaged" in biorestore("add", "iris", ".elsewhere/three", fails=True)
    assert sorted(path.name for path in Path("data/raw/iris").iterdir()) == ["one", "two.zip"]
    assert "is taken" in biorestore("add", "iris", ".elsewhere/one", fails=True)
    shutil.rmtree("data/raw/iris")
    assert "dvc pull" in biorestore("add", "iris", archive, fails=True)


def test_ui_names_a_port_that_is_taken(biorestore, dead_address):
    assert "--port" in biorestore("ui", "--port", dead_address.rpartition(":")[2], fails=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["stage", "iris_trian"], "did you mean iris_train?"),
        (["inspect", "face", "nowhere"], "nowhere doesn't exist"),
        (["add", "iris", "nowhere"], "nowhere doesn't exist"),
        (["inspect", "iris", "params.yaml"], "neither a folder nor a zip"),
        (["add", "face", str(ROOT / "LICENSE")], "no images"),
        (["add", "iris", "."], "holds this workspace"),
    ],
)
def test_a_mistake_ends_in_one_sentence(biorestore, arguments, words):
    message = biorestore(*arguments, fails=True)
    assert words in message
    assert "\n" not in message
