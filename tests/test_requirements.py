"""pyproject.toml's ranges. docs/development.md says how to try their floors."""

import sys
import tomllib

import grimp
import pytest
from packaging.requirements import Requirement

from tests.recipes import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RANGES = {found.name: found.specifier for found in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize(
    ("name", "version", "fault"),
    [
        ("dvc", "3.65.0", "fails beside pathspec 1"),
        ("mlflow", "3.8.0", "fails beside SQLAlchemy 2.1"),
        ("onnxscript", "0.7.0", "exports both networks wrongly"),
        ("opencv-python-headless", "4.12.0.88", "has no cv2.utils.logging"),
        ("pillow", "11.1.0", "drops the cICP chunk, and so changes colours"),
        ("typer", "0.15.1", "prints no help beside click 8.5"),
    ],
)
def test_a_release_that_is_known_to_fail_cant_be_installed(name, version, fault):
    assert version not in RANGES[name], fault


def test_all_that_users_install_has_a_floor():
    for line in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["servers"]:
        assert ">=" in {bound.operator for bound in Requirement(line).specifier}, line


def test_the_runtime_requires_what_the_library_imports_at_the_same_floors():
    runtime = tomllib.loads((ROOT / "runtime/pyproject.toml").read_text())["project"]
    assert set(runtime["dependencies"]) <= set(PROJECT["dependencies"])
    graph = grimp.build_graph("biorestore", include_external_packages=True, cache_dir=None)
    imported = {name.split(".")[0] for name in graph.modules} - sys.stdlib_module_names
    packages = {"cv2": "opencv-python-headless", "PIL": "pillow"}
    assert {packages.get(name, name) for name in imported - {"biorestore"}} == {
        Requirement(line).name for line in runtime["dependencies"]
    }
