from pathlib import Path

import pytest
from mlflow import MlflowClient

from pipeline import paths, tracking
from pipeline.errors import UserError
from pipeline.journal import Journal, Provenance, Run


@pytest.fixture
def journal():
    Path("weights").write_bytes(b"weights")
    journal = Journal(paths.journal("iris_train"))
    provenance = Provenance(params={"iris_train": {"lr": 0.5}})
    journal.begin(Run("iris_train", "abc123", "a title", provenance, "CPU", "gformer", "weights"))
    journal.log(1, {"loss/l1": 0.5})
    return journal


def test_a_run_that_stopped_and_resumed_is_one_run_with_one_version(journal):
    client = MlflowClient(tracking.tracking_uri(), tracking.tracking_uri())

    def the_run():
        (run,) = client.search_runs([found.experiment_id for found in client.search_experiments()])
        return run

    tracking.publish(journal, stopped=True)
    assert the_run().info.status == "KILLED"
    assert not client.search_model_versions()

    journal.log(2, {"loss/l1": 0.25})
    journal.finish()
    assert list(tracking.sync()) == ["iris_train · a title · abc123"]
    assert not list(tracking.sync())
    history = client.get_metric_history(the_run().info.run_id, "loss/l1")
    assert [(point.step, point.value) for point in history] == [(1, 0.5), (2, 0.25)]
    (version,) = client.search_model_versions()
    assert Path(version.source.removeprefix("file://"), "weights").read_bytes() == b"weights"


def test_sync_says_when_the_server_is_down(journal, monkeypatch, dead_address):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", dead_address)
    with pytest.raises(UserError, match="MLFLOW_TRACKING_URI"):
        list(tracking.sync())
