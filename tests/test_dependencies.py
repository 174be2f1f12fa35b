"""dvc.yaml against the code: DVC misses a change in any module that `deps` doesn't list."""

import ast

import pytest

from pipeline.workspace.graph import CODE_PREFIXES, STAGE_PACKAGES, open_repository
from pipeline.workspace.stages import STAGE_MODULES
from tests.recipes import ROOT
from tests.stage_imports import code_of


@pytest.fixture(scope="module")
def declared():
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        with open_repository() as repository:
            return {
                stage.addressing: [dependency.def_path for dependency in stage.deps]
                for stage in repository.index.stages
                if not stage.is_data_source
            }


def test_the_runner_and_dvc_know_the_same_stages(declared):
    assert declared.keys() == STAGE_MODULES.keys()


@pytest.mark.parametrize("stage", STAGE_MODULES)
def test_deps_are_what_the_stage_imports(declared, stage):
    listed = set()
    for name in declared[stage]:
        if name.startswith(CODE_PREFIXES):
            files = (ROOT / name).glob("[!_]*.py") if (ROOT / name).is_dir() else [ROOT / name]
            listed |= {file.relative_to(ROOT).as_posix() for file in files}
    assert listed == code_of(stage), "run `make deps`"


def test_no_package_hides_code_from_deps():
    """`deps` leave out `__init__.py`, so these may hold nothing that a result depends on."""
    files = {file for name in STAGE_PACKAGES for file in ROOT.glob(f"{name}/**/__init__.py")}
    # The first only turns telemetry off, and the second only names the library's API.
    for file in files - {ROOT / "pipeline/__init__.py", ROOT / "biorestore/__init__.py"}:
        (only,) = ast.parse(file.read_text()).body
        assert isinstance(only, ast.Expr), f"{file} holds more than a docstring"
