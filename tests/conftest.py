import functools
import os
import shutil
import socket

import pytest

# Before any import of the hub's client: a test that asked for weights would fail.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["BIORESTORE_PRECISION"] = "fp32"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "DVC_EXP_NAME"):
    os.environ.pop(name, None)


def pytest_collection_modifyitems(items):
    """The tests of the whole product take longest, so they start first."""
    items.sort(key=lambda item: item.path.parent.name != "tests")


@pytest.fixture(autouse=True, scope="session")
def _shared_exports(tmp_path_factory, worker_id):
    """An export takes seconds, so each stand-in model is exported once for all the tests."""
    from pipeline.tracking import export_cache

    folder = tmp_path_factory.getbasetemp()
    folder = (folder if worker_id == "master" else folder.parent) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BIORESTORE_CACHE", str(folder))
        patch.setattr(export_cache, "cache_folder", lambda: folder)
        patch.setattr(export_cache, "_KEPT", 99)
        yield


@pytest.fixture(autouse=True, scope="session")
def _shared_empty_store(tmp_path_factory):
    """MLflow takes seconds to create its tables, so each test's store starts as a copy."""
    from pipeline.tracking import store

    create, empty = store._create_store, tmp_path_factory.mktemp("store") / "mlflow.db"

    @functools.wraps(create)
    def copy_of_empty(path):
        create(empty)
        if not path.exists():
            shutil.copyfile(empty, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "_create_store", copy_of_empty)
        yield


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """Each test works in an empty folder, with an empty download cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BIORESTORE_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def dead_address():
    """A loopback port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="session")
def _prepared(tmp_path_factory):
    from tests.prepared import prepare

    return prepare(tmp_path_factory.mktemp("prepared"))


@pytest.fixture
def trainable(_prepared, monkeypatch):
    """The test's folder holds what every trainer needs, and each step is saved."""
    shutil.copytree(_prepared, ".", dirs_exist_ok=True)
    monkeypatch.setenv("BIORESTORE_CHECKPOINT_SECONDS", "0")
