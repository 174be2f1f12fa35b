import socket
import threading
from pathlib import Path

import pytest
from mlflow import MlflowClient

from pipeline.core import paths
from pipeline.core.journal import Journal, Provenance, Run
from pipeline.tracking import store
from pipeline.tracking.publisher import publishing
from pipeline.tracking.store import open_client, tracking_uri


def run_stage(fingerprint):
    """Runs a stage that overwrites the report of the one before it."""
    journal = Journal(Path(fingerprint))
    with publishing(journal):
        finish(journal, fingerprint)


def finish(journal, fingerprint):
    journal.begin(Run("iris_evaluate", fingerprint, "title", Provenance(), "CPU", report="report"))
    journal.log(1, {"eer": 0.5})
    Path("report").mkdir(exist_ok=True)
    Path("report/index.html").write_text(fingerprint)
    journal.finish()


@pytest.fixture
def hanging_server():
    """Accepts connections and never answers. It hangs up only after two minutes."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        timer = threading.Timer(120, server.close)
        timer.start()
        yield server
        timer.cancel()


def test_runs_made_while_mlflow_was_away_appear_whole_with_the_next_stage(
    monkeypatch, hanging_server, dead_address
):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{hanging_server.getsockname()[1]}")
    run_stage("hung")
    assert hanging_server.fileno() >= 0, "the stage waited for the server to give up"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", dead_address)
    run_stage("down")
    finish(Journal(paths.journal("iris_evaluate")), "pulled")

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with publishing(Journal(Path("none"))):
        pass
    client = MlflowClient(tracking_uri(), tracking_uri())
    mlflow_runs = client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()]
    )
    assert sorted(run.data.tags["fingerprint"] for run in mlflow_runs) == ["down", "hung", "pulled"]
    for run in mlflow_runs:
        report = Path(client.download_artifacts(run.info.run_id, "report/index.html"))
        assert report.read_text() == run.data.tags["fingerprint"]
        assert (run.info.status, run.data.metrics) == ("FINISHED", {"eer": 0.5})
    assert not any(paths.unpublished().iterdir())


def test_a_store_whose_making_was_cut_short_is_made_again(monkeypatch):
    def half_made(uri, *_):
        Path(uri.removeprefix("sqlite:///")).write_text("half of the tables")
        raise KeyboardInterrupt

    monkeypatch.setattr(store, "_create_store", store._create_store.__wrapped__)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pipeline.tracking.store.MlflowClient", half_made)
        open_client(tracking_uri())
    assert open_client(tracking_uri()).search_experiments()
