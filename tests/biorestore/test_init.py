import subprocess
from contextlib import chdir
from pathlib import Path

import pytest

from pipeline import workspace
from pipeline.data.images import SUFFIXES
from pipeline.errors import UserError
from pipeline.recipe import read_params
from tests.recipes import ROOT


def test_a_workspace_has_the_profile_and_git_sees_no_code(biorestore):
    Path("site").mkdir()
    Path("site/.gitignore").write_text("mine")
    biorestore("init", "site", "--profile", "gpu")
    with chdir("site"):
        assert not read_params()["iris_crop"]["allow_sample"]
        workspace.check_installation()
        for name in ("mine", "results.csv", "a.onnx", *(f"a{suffix}" for suffix in SUFFIXES)):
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
    workspace.check_installation()
    assert Path("models").samefile(ROOT / "models")
    Path("models").unlink()
    Path("models").symlink_to("data")
    with pytest.raises(UserError, match="biorestore init"):
        workspace.check_installation()
    biorestore("init", ".")
    workspace.check_installation()


def test_an_upgrade_brings_its_graph_and_parameters_and_keeps_the_users(biorestore, monkeypatch):
    biorestore("init", ".")
    params, graph = Path("params.yaml"), Path("dvc.yaml")
    lines = params.read_text().replace("people: 120", "people: 77").splitlines(keepends=True)
    params.write_text("".join(line for line in lines if "kid_images" not in line))
    graph.write_text(edited := graph.read_text() + "# Mine.\n")
    workspace.check_installation()

    original = workspace._original
    monkeypatch.setattr(workspace, "_original", lambda name: original(name) + "# Newer.\n")
    assert "biorestore init ." in biorestore("stage", "iris_crop", fails=True)
    assert "iris_prior.kid_images" in biorestore("init", ".")
    workspace.check_installation()
    assert read_params()["sample_iris"]["people"] == 77
    assert graph.read_text().endswith("# Newer.\n")
    assert [kept.read_text() for kept in Path().glob("dvc.yaml.*.old")] == [edited]
