"""Which model a command uses, after the gate's decisions and `forget`'s marks."""

import shutil
from contextlib import chdir
from datetime import date
from pathlib import Path

import dvc  # noqa: F401 (it logs to the stream that it finds on import, which must outlive a test)
import pytest
from mlflow import MlflowClient

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.journal import Journal, Provenance, Run
from pipeline.site.gate import promotion
from pipeline.site.gate.rules import Decision
from pipeline.site.ledger import Capture, Ledger, write_ledger
from pipeline.tools.model_resolution import resolve_model
from pipeline.tracking import champion_alias, runs
from pipeline.tracking.store import tracking_uri
from pipeline.workspace.initialization import create_workspace
from pipeline.workspace.remote import set_remote, site_store
from tests.stand_ins import iris_model

WORKSPACE_MODEL = paths.weights("iris_adapt")


@pytest.fixture(scope="module")
def registered(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("registered")):
        iris_model(WORKSPACE_MODEL)
        journal = Journal(paths.journal("iris_adapt"))
        origin = Provenance(data_hashes={"data/prepared/captures": "forgotten.dir"})
        journal.begin(
            Run("iris_adapt", "abc", "", origin, "CPU", "gformer", WORKSPACE_MODEL.as_posix())
        )
        journal.finish()
        list(runs.sync())
    return folder


@pytest.fixture
def client(registered):
    shutil.copytree(registered, ".", dirs_exist_ok=True)
    (paths.STATE / "had-a-ledger").touch()
    return MlflowClient(tracking_uri(), tracking_uri())


@pytest.fixture
def gate(client, monkeypatch):
    def judge(wins, forgotten_hashes=()):
        monkeypatch.setattr(promotion, "gather_evidence", lambda *_: None)
        monkeypatch.setattr(promotion, "decide", lambda *_, **__: Decision(wins, "no gain", {}))
        return promotion.run_promotion(None, "paper", None, forgotten_hashes)

    return judge


@pytest.fixture
def resolve(capsys):
    def logged_by_resolving(named=None):
        with resolve_model("iris", named):
            return capsys.readouterr().err

    return logged_by_resolving


@pytest.mark.parametrize(
    ("forgotten_hashes", "reason"),
    [((), r"the gate refused it \(no gain\)"), (["forgotten.dir"], "forgotten")],
)
def test_a_refused_or_marked_model_is_used_only_by_name_and_with_a_warning(
    gate, resolve, forgotten_hashes, reason
):
    assert "Warning" not in resolve()
    gate(wins=False, forgotten_hashes=forgotten_hashes)
    with pytest.raises(UserError, match=reason):
        resolve()
    for name in (
        str(WORKSPACE_MODEL),
        shutil.copy(WORKSPACE_MODEL, "copy.safetensors"),
        "models:/gformer/latest",
    ):
        assert reason.replace("\\", "") in resolve(name)
    assert "Warning" not in resolve(str(iris_model(seed=5).file))


def test_a_decision_that_a_worker_or_an_earlier_release_made_is_known(client, resolve):
    client.delete_model_version_tag("gformer", "1", "sha256")
    for name, value in {"gate": "held", "gate.reason": "rolled back"}.items():
        client.set_model_version_tag("gformer", "1", name, value)
    with pytest.raises(UserError, match="the gate held it"):
        resolve()
    assert "the gate held it" in resolve(str(WORKSPACE_MODEL))


def test_a_refusal_outlives_its_version_and_an_outage(
    gate, client, resolve, monkeypatch, dead_address
):
    gate(wins=False)
    client.delete_registered_model("gformer")
    with pytest.raises(UserError, match="refused"):
        resolve()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", dead_address)
    assert "the gate refused it" in resolve(str(WORKSPACE_MODEL))


def test_a_copy_of_a_workspace_in_which_dvc_cant_work_still_restores(client, resolve):
    Path(".dvc").mkdir()  # DVC fails without a git repository.
    assert "this workspace's own" in resolve()


def test_a_gate_that_ran_in_another_workspace_counts(client, resolve):
    create_workspace(Path())
    set_remote("remote")
    assert "this workspace's own" in resolve()
    judged = Capture(name="a.png", received=date.today(), claims=[], decided=True)
    ledger = Ledger(fractions=(0.1, 0.1), last_usable=date.today(), captures={"a": judged})
    write_ledger(site_store(), ledger, "")
    with pytest.raises(UserError, match="the gate chooses"):
        resolve()


def test_deleting_the_alias_brings_no_other_model_in(gate, client, resolve):
    gate(wins=True)
    assert "Warning" not in resolve() + resolve(str(WORKSPACE_MODEL))
    client.delete_registered_model_alias("gformer", "champion")
    for _ in ("the one that was rolled back", "one that the gate hasn't seen"):
        with pytest.raises(UserError, match="the gate chooses"):
            resolve()
        iris_model(WORKSPACE_MODEL, seed=1)


def test_a_version_that_was_deleted_stays_so_until_the_gate_is_asked_about_it(gate, client):
    client.delete_experiment(client.get_experiment_by_name("biorestore-iris").experiment_id)
    client.delete_model_version("gformer", "1")
    assert not list(runs.sync()) and not client.search_model_versions()
    assert gate(wins=True).status == "promoted"
    with resolve_model("iris", None) as model:
        assert model.name == f"models:/gformer/{champion_alias.champion()}"
        assert model.file.read_bytes() == Path(WORKSPACE_MODEL).read_bytes()
