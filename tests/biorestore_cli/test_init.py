import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from biorestore.images.decoding import IMAGE_SUFFIXES
from pipeline.core.errors import UserError
from pipeline.workspace import initialization
from pipeline.workspace.initialization import _original, check_installation, upgrade_workspace
from pipeline.workspace.params_file import PROFILES, read_params, read_profile, update_params
from tests.recipes import ROOT


def test_a_workspace_has_the_profile_and_git_sees_no_code(biorestore):
    Path("site").mkdir()
    Path("site/.gitignore").write_text("mine")
    biorestore("init", "site", "--profile", "gpu")
    with chdir("site"):
        assert not read_params()["iris_crop"]["allow_sample"]
        check_installation()
        for name in ("mine", "results.csv", "a.onnx", *(f"a{suffix}" for suffix in IMAGE_SUFFIXES)):
            Path(name).touch()
        seen = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], text=True)
    assert set(seen.split()) == {".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitignore"} | {
        "dvc.yaml",
        "params.yaml",
    }
    assert "analytics = false" in Path("site/.dvc/config").read_text().lower()


@pytest.mark.parametrize("name", ["params.yaml", "dvc.yaml", "models"])
def test_init_replaces_nothing_of_the_users(biorestore, name):
    Path(name).write_text("mine")
    assert f"{name} is in the way" in biorestore("init", ".", fails=True)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_a_clone_gets_its_links_and_other_code_is_refused(biorestore):
    biorestore("init", ".")
    Path("models").unlink()
    check_installation()
    assert Path("models").samefile(ROOT / "models")
    Path("models").unlink()
    Path("models").symlink_to("data")
    with pytest.raises(UserError, match="biorestore init"):
        check_installation()
    biorestore("init", ".")
    check_installation()


def test_an_upgrade_brings_its_graph_and_parameters_and_keeps_the_users(biorestore, monkeypatch):
    biorestore("init", ".")
    params, graph = Path("params.yaml"), Path("dvc.yaml")
    lines = params.read_text().replace("people: 120", "people: 77").splitlines(keepends=True)
    params.write_text("".join(line for line in lines if "kid_images" not in line))
    graph.write_text(edited := graph.read_text() + "# Mine.\n")
    check_installation()

    original = _original
    monkeypatch.setattr(initialization, "_original", lambda name: original(name) + "# Newer.\n")
    assert "biorestore init ." in biorestore("stage", "iris_crop", fails=True)
    assert "iris_prior.kid_images" in biorestore("init", ".")
    check_installation()
    assert read_params()["sample_iris"]["people"] == 77
    assert graph.read_text().endswith("# Newer.\n")
    assert [kept.read_text() for kept in Path().glob("dvc.yaml.*.old")] == [edited]


def drop(*names):
    """Keys or whole sections, as in a workspace from before there were such."""
    values = YAML().load(Path("params.yaml"))
    for section, _, key in (name.partition(".") for name in names):
        values[section].pop(key) if key else values.pop(section)
    YAML().dump(values, Path("params.yaml"))


@pytest.mark.parametrize("profile", PROFILES)
def test_missing_parameters_come_from_the_workspaces_own_profile(biorestore, profile):
    biorestore("init", ".", "--profile", profile)
    update_params({"iris_prior": {"steps": 77, "lr": 0.07}, "face_train": {"batch_size": 7}})
    whole = read_params()
    drop("iris_train.steps", "iris_crop.allow_sample", "iris_adapt", "retrain.min_new")
    assert "iris_train.steps" in biorestore("init", ".")
    assert read_params() == whole


def test_a_mixed_recipe_gets_only_what_its_profiles_agree_on(biorestore):
    biorestore("init", ".", "--profile", "gpu")
    update_params({name: keys for name, keys in read_profile("demo").items() if "face" in name})
    drop("iris_train.l1")
    biorestore("init", ".")
    assert read_params()["iris_train"]["l1"] == 1

    drop("iris_train.steps")
    message = biorestore("init", ".", fails=True)
    steps = {name: read_profile(name)["iris_train"]["steps"] for name in ("demo", "gpu")}
    assert "iris_train.steps" in message
    assert all(f"{name} has {count}" in message for name, count in steps.items())
    biorestore("init", ".", "--profile", "gpu")
    assert read_params()["iris_train"]["steps"] == steps["gpu"]


def test_init_doesnt_call_wrong_parameters_up_to_date(biorestore):
    biorestore("init", ".")
    update_params({"iris_train": {"step": 5}})
    assert "unknown key iris_train.step" in biorestore("init", ".", fails=True)


@pytest.mark.parametrize("text", ["", "iris_train:\n", "iris_train: {steps: 5"])
def test_a_worker_upgrades_whatever_its_last_run_left_in_params(biorestore, text):
    biorestore("init", ".")
    Path("params.yaml").write_text(text)
    Path("models").unlink()
    upgrade_workspace(Path())
    assert Path("models").samefile(ROOT / "models")


def test_a_comment_outside_ascii_survives_in_any_locale(biorestore):
    biorestore("init", ".")
    drop("iris_train.steps")
    with Path("params.yaml").open("a", encoding="utf-8") as file:
        file.write("# Zoë's\n")
    plain = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = sys.executable, "-P", "-m", "biorestore_cli", "init", "."
    subprocess.run(command, env=os.environ | plain, check=True)
    assert "# Zoë's" in Path("params.yaml").read_text("utf-8")
