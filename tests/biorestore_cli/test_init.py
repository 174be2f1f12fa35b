import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from biorestore.images.decoding import IMAGE_SUFFIXES
from pipeline.core.errors import UserError
from pipeline.workspace import initialization
from pipeline.workspace.initialization import check_installation, upgrade_workspace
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


@pytest.mark.parametrize("name", ["params.yaml", "dvc.yaml", "models", "biorestore"])
def test_init_replaces_nothing_of_the_users(biorestore, name):
    Path(name).write_text("mine")
    assert f"{name} is in the way" in biorestore("init", ".", fails=True)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def untracked_files():
    command = "git", "ls-files", "--others", "--exclude-standard"
    return set(subprocess.check_output(command, text=True).split())


@pytest.fixture
def released_workspace(biorestore):
    """Version 0.1.0 neither made nor ignored the link `biorestore`."""
    biorestore("init", ".")
    Path("biorestore").unlink()
    ignored = Path(".gitignore").read_text()
    Path(".gitignore").write_text(ignored.replace("/biorestore\n", ""))


@pytest.mark.usefixtures("released_workspace")
def test_an_upgrade_adds_the_librarys_link_and_git_ignores_it(biorestore):
    before = untracked_files()
    biorestore("init", ".")
    assert Path("biorestore").readlink() == ROOT.resolve() / "biorestore"
    assert untracked_files() == before


@pytest.mark.usefixtures("released_workspace")
@pytest.mark.parametrize("file", ["biorestore/README.md", "biorestore/__init__.py"])
def test_a_users_folder_named_like_a_link_is_refused_and_left_untouched(biorestore, file):
    Path("biorestore").mkdir()
    Path(file).write_text("mine")
    refusal = f"{Path('biorestore').resolve()} is in the way"
    assert refusal in biorestore("init", ".", fails=True)
    with pytest.raises(UserError, match=re.escape(refusal)):
        check_installation()
    assert [path.read_text() for path in Path("biorestore").iterdir()] == ["mine"]
    assert file in untracked_files()


def test_an_experiments_copy_of_a_package_is_accepted(biorestore):
    biorestore("init", ".")
    Path("biorestore").unlink()
    shutil.copytree(ROOT / "biorestore", "biorestore")
    check_installation()
    assert not Path("biorestore").is_symlink()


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
    lines = re.sub(r"people: \d+", "people: 77", params.read_text(), count=1).splitlines(
        keepends=True
    )
    params.write_text("".join(line for line in lines if "kid_images" not in line))
    graph.write_text(edited := graph.read_text() + "# Mine.\n")
    check_installation()

    template = initialization.template
    monkeypatch.setattr(initialization, "template", lambda name: template(name) + "# Newer.\n")
    assert "biorestore init ." in biorestore("stage", "iris_crop", fails=True)
    assert "iris_prior.kid_images" in biorestore("init", ".")
    check_installation()
    assert read_params()["sample_iris"]["people"] == 77
    assert graph.read_text().endswith("# Newer.\n")
    assert [kept.read_text() for kept in Path().glob("dvc.yaml.*.old")] == [edited]


def drop(*names):
    """Removes keys or whole sections, as a workspace from an earlier release may lack them."""
    values = YAML().load(Path("params.yaml"))
    for section, _, key in (name.partition(".") for name in names):
        values[section].pop(key) if key else values.pop(section)
    YAML().dump(values, Path("params.yaml"))


@pytest.mark.parametrize("profile", PROFILES)
def test_missing_parameters_come_from_the_workspaces_own_profile(biorestore, profile):
    biorestore("init", ".", "--profile", profile)
    update_params({"iris_prior": {"steps": 77, "lr": 0.07}, "face_train": {"batch_size": 7}})
    complete = read_params()
    drop("iris_train.steps", "iris_crop.allow_sample", "iris_adapt", "retrain.min_new")
    assert "iris_train.steps" in biorestore("init", ".")
    assert read_params() == complete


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
    c_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = sys.executable, "-P", "-m", "biorestore_cli", "init", "."
    subprocess.run(command, env=os.environ | c_locale, check=True)
    assert "# Zoë's" in Path("params.yaml").read_text("utf-8")
