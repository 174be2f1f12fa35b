from dataclasses import replace
from pathlib import Path

import pytest
from mlflow import MlflowClient

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.journal import Journal, Provenance, Run
from pipeline.tools.model_resolution import resolve_model
from pipeline.tracking import experiments, runs
from pipeline.tracking.store import tracking_uri
from tests.stand_ins import iris_model


@pytest.fixture
def journal():
    iris_model("trained")
    journal = Journal(paths.journal("iris_train"))
    provenance = Provenance(params={"iris_train": {"lr": 0.5}})
    journal.begin(Run("iris_train", "abc123", "a title", provenance, "CPU", "gformer", "trained"))
    journal.log(1, {"loss/l1": 0.5})
    return journal


def test_a_run_that_stopped_and_resumed_is_one_run_with_one_version(journal):
    client = MlflowClient(tracking_uri(), tracking_uri())

    def only_run():
        (run,) = client.search_runs(
            [experiment.experiment_id for experiment in client.search_experiments()]
        )
        return run

    runs.publish(journal, stopped=True)
    assert only_run().info.status == "KILLED"
    assert not client.search_model_versions()

    journal.log(2, {"loss/l1": 0.25})
    journal.finish()
    assert list(runs.sync()) == ["iris_train abc123 · a title"]
    assert not list(runs.sync())
    history = client.get_metric_history(only_run().info.run_id, "loss/l1")
    assert [(point.step, point.value) for point in history] == [(1, 0.5), (2, 0.25)]
    (version,) = client.search_model_versions()
    assert version.tags["sample_data"] == "false"
    client.delete_run(only_run().info.run_id)
    assert not list(runs.sync())


def test_the_champion_is_the_default_once_there_is_one(journal, capsys):
    journal.finish()
    runs.publish(journal, stopped=True)
    own = iris_model(paths.weights("iris_adapt"), seed=1)

    def chosen(named=None):
        with resolve_model("iris", named) as model:
            return model.name, model.file.read_bytes()

    registered = "models:/gformer/1", Path("trained").read_bytes()
    assert chosen() == (own.name, own.file.read_bytes())
    assert chosen("models:/gformer/1") == chosen("models:/gformer/latest") == registered
    for absent in ("gformer/2", "gformer@champion", "other/1"):
        with pytest.raises(UserError, match=f"no models:/{absent}"):
            chosen(f"models:/{absent}")
    MlflowClient(tracking_uri(), tracking_uri()).set_registered_model_alias(
        "gformer", "champion", 1
    )
    MlflowClient(tracking_uri(), tracking_uri()).set_model_version_tag(
        "gformer", "1", "forgotten", "it trained on them"
    )
    assert chosen() == chosen("models:/gformer@champion") == registered
    assert "Warning about models:/gformer/1: it trained on a person" in capsys.readouterr().err


def test_a_studys_model_is_registered_only_once_the_workspace_takes_it(journal, monkeypatch):
    journal.begin(replace(journal.run(), provenance=Provenance(study="a study")))
    journal.finish()
    client = MlflowClient(tracking_uri(), tracking_uri())
    with monkeypatch.context() as patch:
        patch.setenv(paths.STUDY_VARIABLE, "a study")
        assert list(runs.sync()) and not client.search_model_versions()
    assert list(runs.sync()) and len(client.search_model_versions()) == 1
    assert not list(runs.sync())


def test_a_deleted_experiment_stays_deleted_and_stops_no_later_run(journal):
    journal.begin(replace(journal.run(), model=""))
    journal.finish()
    list(runs.sync())
    client = MlflowClient(tracking_uri(), tracking_uri())
    for fingerprint in ("second", "third"):
        client.delete_experiment(client.get_experiment_by_name("biorestore-iris").experiment_id)
        assert not list(runs.sync())
        journal.begin(replace(journal.run(), fingerprint=fingerprint))
        assert len(list(runs.sync())) == 1
        (run,) = client.search_runs(
            [experiment.experiment_id for experiment in client.search_experiments()]
        )
        assert run.data.tags["fingerprint"] == fingerprint
        assert client.get_experiment(run.info.experiment_id).name == "biorestore-iris"


def test_sync_says_when_the_server_is_down(journal, monkeypatch, dead_address):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", dead_address)
    with pytest.raises(UserError, match="MLFLOW_TRACKING_URI"):
        list(runs.sync())


def test_runs_can_be_told_apart_in_the_table_and_an_evaluation_shows_its_summary():
    Path("report").mkdir()
    Path("report/summary.txt").write_text("Title\na  b\n1  2\nIt helps.\nReport: index.html\n\n")
    hashes = {"data/prepared/face": "0123456789.dir", "weights/any.safetensors": "f" * 32}
    origin = Provenance(data_hashes=hashes, experiment="a-long-name-that-is-used-twice")
    journal = Journal(paths.journal("face_regressor"))
    for fingerprint in ("abc123", "def456"):
        title = "CelebA · test people"
        journal.begin(Run("face_regressor", fingerprint, title, origin, "CPU", report="report"))
        journal.finish()
        list(runs.sync())
    client = MlflowClient(tracking_uri(), tracking_uri())
    experiment = client.get_experiment_by_name("biorestore-face")
    first, second = client.search_runs([experiment.experiment_id])
    assert first.info.run_name[:25] != second.info.run_name[:25]
    (used,) = first.inputs.dataset_inputs
    assert (used.dataset.name, used.dataset.digest) == ("CelebA", "01234567")
    note = "**Title**\n\nIt helps.\n\n```\na  b\n1  2\n```"
    assert first.data.tags["mlflow.note.content"] == note
    link = experiments.runs_pages("http://host")["face"]
    assert link.startswith(f"http://host/#/experiments/{experiment.experiment_id}/runs?")
    view = experiment.tags["mlflow.sharedViewState." + link.partition("viewStateShareKey=")[2]]
    assert "metrics.`headline/psnr_gain`" in view
