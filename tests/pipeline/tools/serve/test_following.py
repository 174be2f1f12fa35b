"""Which model is served as the registry changes, with real worker processes."""

from contextlib import closing
from pathlib import Path

import cv2
import psutil
import pytest
from mlflow import MlflowClient

from biorestore.images.pixels import to_png
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.journal import Journal, Provenance, Run
from pipeline.tools import model_source
from pipeline.tools.serve import following, run
from pipeline.tools.serve.following import Follower
from pipeline.tools.serve.live_models import BrokenProcessPool, LiveModels
from pipeline.tracking import runs
from pipeline.tracking.store import artifacts_of, tracking_uri
from tests.stand_ins import exported_file, eye_frame, iris_model
from tests.waiting import wait_for

BLURRED = to_png(cv2.GaussianBlur(eye_frame(1, 1)[0], (0, 0), 4))


@pytest.fixture
def models(monkeypatch):
    monkeypatch.setattr(model_source, "cpu_count", lambda: 1)
    with closing(LiveModels()) as models:
        yield models


def register(fingerprint):
    iris_model(weights := paths.weights("iris_adapt"))
    journal = Journal(paths.journal("iris_adapt"))
    journal.begin(Run("iris_adapt", fingerprint, "", Provenance(), "", "gformer", str(weights)))
    journal.finish()
    list(runs.sync())


def test_the_served_model_follows_the_alias_and_outlasts_every_failure(
    models, monkeypatch, dead_address, capsys
):
    def served():
        follower.check()
        return (work := models.submit("iris", BLURRED, {})) and work.result()[0].record.model

    for fingerprint in "abc":
        register(fingerprint)
    client = MlflowClient(tracking_uri(), tracking_uri())
    client.set_model_version_tag("gformer", "1", "gate", "promoted")
    paths.HAD_LEDGER.touch()
    follower = Follower(models, "iris")
    assert served() is None

    client.set_registered_model_alias("gformer", "champion", "1")
    assert served() == "models:/gformer/1"
    client.set_registered_model_alias("gformer", "champion", "2")
    waiting, put = [], models.put

    def put_amid_requests(*arguments):
        waiting.extend(models.submit("iris", BLURRED, {}) for _ in range(5))
        put(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(models, "put", put_amid_requests)
        assert served() == "models:/gformer/2"
    assert {work.result()[0].record.model for work in waiting} == {"models:/gformer/1"}

    capsys.readouterr()
    with monkeypatch.context() as outage:
        outage.setenv("MLFLOW_TRACKING_URI", dead_address)
        assert served() == served() == "models:/gformer/2"
    assert capsys.readouterr().err.count("Still serving models:/gformer/2") == 1

    damaged = artifacts_of(client.get_model_version("gformer", "3").run_id)
    (damaged / "model/weights.safetensors").write_text("half a file")
    client.set_registered_model_alias("gformer", "champion", "3")
    assert served() == "models:/gformer/2"

    client.delete_registered_model_alias("gformer", "champion")
    assert served() is None


def test_a_model_that_is_missing_is_sought_ever_more_rarely_until_it_appears(models, monkeypatch):
    tries, start = [], following.LiveModel
    monkeypatch.setattr(following, "LiveModel", lambda *given: tries.append(1) or start(*given))
    follower = Follower(models, "iris")
    for _ in range(7):
        follower.check()
    assert len(tries) == 3 and "dvc repro" in follower.problem
    iris_model(paths.weights("iris_adapt"))
    follower.check()
    assert models.infos()["iris"].name == "iris_adapt.safetensors"


def test_a_killed_worker_is_replaced_even_if_the_models_file_is_gone(models):
    others = set(psutil.Process().children())
    assert run._load([str(exported_file(iris_model(), "iris.onnx"))], models) == []
    Path("iris.onnx").unlink()
    (worker,) = (
        child
        for child in set(psutil.Process().children()) - others
        if "spawn_main" in child.cmdline()[-2]
    )
    worker.terminate()  # A service manager stops every process, but the server drains them first.
    assert models.submit("iris", BLURRED, {}).result()[0].status == "restored"
    worker.kill()

    def answer():
        try:
            return models.submit("iris", BLURRED, {}).result()[0]
        except BrokenProcessPool:
            return None

    assert wait_for(answer, 60, "answer", pause=0.1).status == "restored"


def test_a_wrong_start_ends_in_a_sentence(monkeypatch, dead_address):
    for named, host, words in (
        ([], "127.0.0.1", "no model to serve"),
        (["nothing.onnx"], "127.0.0.1", "no nothing.onnx"),
        (["models:/gformer@champion"] * 2, "127.0.0.1", "two iris models"),
        ([], "0.0.0.0", "need a token"),  # It is refused before anything is bound.
    ):
        with pytest.raises(UserError, match=words):
            run.serve(named, host, 0)
    with pytest.raises(UserError, match="--port"):
        run.serve([], "127.0.0.1", int(dead_address.rpartition(":")[2]))
    monkeypatch.setenv("BIORESTORE_TOKEN", "short")
    with pytest.raises(UserError, match="16 or more"):
        run.serve([], "127.0.0.1", 0)
