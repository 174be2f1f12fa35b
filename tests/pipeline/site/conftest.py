import shutil
from contextlib import chdir
from pathlib import Path

import dvc  # noqa: F401 (it logs to the stream that it finds on import, which must outlive a test)
import pytest

from pipeline.iris.stages import crop, sample
from pipeline.workspace.initialization import create_workspace
from pipeline.workspace.params_file import update_params
from tests.recipes import TINY, recipe, tiny_stage


@pytest.fixture(scope="session")
def base_workspace(tmp_path_factory):
    """A workspace with cropped synthetic irises and an empty inbox. Tests work on copies."""
    create_workspace(folder := tmp_path_factory.mktemp("base"))
    with chdir(folder):
        update_params(recipe(TINY))
        sample.run(tiny_stage("sample@iris"))
        crop.run(tiny_stage("iris_crop"))
        Path("inbox").mkdir()
    return folder


@pytest.fixture
def new_site(base_workspace):
    """The test's folder is a site that has had no captures yet."""
    shutil.copytree(base_workspace, ".", symlinks=True, dirs_exist_ok=True)
