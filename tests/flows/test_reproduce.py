"""The flows with no server, on a graph of shell commands. They share one temporary server."""

import re
from datetime import date
from pathlib import Path

import dvc  # noqa: F401 (it logs to the stream that it finds on import, which must outlive a test)
import pytest
from prefect.server.api.server import SubprocessASGIServer
from prefect.settings import get_current_settings

from flows import history, retrain, retries
from flows.reproduce import reproduce
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.core.progress import log
from pipeline.data.manifest import Manifest
from pipeline.site.ingest.run import IngestResult
from pipeline.site.ledger import Capture, Ledger


@pytest.fixture(scope="module", autouse=True)
def _temporary_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(retries.RETRY_POLICY, "retry_delay_seconds", 0)
        yield
    SubprocessASGIServer().stop()  # At exit, it would log to a stream that pytest has closed.


def tries(name):
    return len(Path(f"{name}.tries").read_text()) if Path(f"{name}.tries").exists() else 0


def test_branches_run_side_by_side_and_only_while_stale(graph):
    Path("input").write_text("one")
    wait_for_other = "timeout 300 sh -c 'until test -e {}.tries; do sleep 0.2; done'"
    graph(
        left=(wait_for_other.format("right"), "cpu", "input"),
        right=(wait_for_other.format("left"), "gpu", "params.yaml"),
        both=("true", "cpu", "left", "right"),
    )
    assert sorted(reproduce()) == ["both", "left", "right"]
    assert [tries(name) for name in ("left", "right")] == [1, 1]
    assert reproduce() == []
    Path("input").write_text("two")
    assert reproduce(["both"]) == ["left"]  # Its output is the same, so nothing follows.


def test_a_transient_error_is_retried_and_a_users_mistake_is_not(graph):
    graph(
        flaky=("test $(wc -l <flaky.tries) -gt 1", "cpu", "params.yaml"),
        wrong=("echo 'Error: fix the data.'; false", "gpu", "params.yaml"),
        after=("true", "cpu", "wrong"),
    )
    with pytest.raises(UserError, match=r"^fix the data\.$"):
        reproduce()
    assert [tries(name) for name in ("flaky", "wrong", "after")] == [2, 1, 0]
    assert Path("flaky").exists()


def test_each_night_is_in_the_history_with_counts_that_add_up(graph, monkeypatch, caplog):
    def capture(split, status="good"):
        return Capture(name="", received=date.today(), claims=[], status=status, split=split)

    arrived = [capture("train"), capture("val", "poor"), capture("test"), capture("")]
    arrived.append(capture("train", "surplus"))
    captures = {str(n): one for n, one in enumerate([capture("val"), *arrived])}
    ledger = Ledger(fractions=(0, 0), last_usable=date.today(), captures=captures)
    monkeypatch.setattr(retrain, "ingest", lambda *_: IngestResult(ledger, arrived))
    monkeypatch.setattr(retrain.Reproduction, "run", lambda _, stages: log(f"Ran {stages[0]}."))
    monkeypatch.setattr(retrain, "gate_task", lambda *_: "The decision.")
    for folder in (paths.IRIS_CROPS, paths.CAPTURE_CROPS):
        Manifest([]).write(folder)
    graph()

    idle = "3 new captures, and retraining takes 50: nothing to do."
    assert retrain.retrain("inbox") == idle
    assert "3 good, 1 poor, 1 surplus" in caplog.text
    sums = "4 good or poor, less 1 of test people, less 1 withheld .*, plus 1 from .*: 3 new"
    assert re.search(sums, caplog.text)
    with pytest.raises(UserError) as failure:
        retrain.retrain("ftp://inbox")
    retrain.retrain("inbox", force=True)
    assert re.search("can't decide: it takes 9 .* has 0.*Ran iris_evaluate", caplog.text, re.DOTALL)

    monkeypatch.setattr(history, "PRIVATE_DATABASE", get_current_settings().home / "prefect.db")
    from_file = history.last_runs()
    assert [(run.state, run.message) for run in from_file] == [
        ("completed", "The decision."),
        ("failed", str(failure.value)),
        ("completed", idle),
    ]
    monkeypatch.setattr(history, "has_server", lambda: True)
    assert history.last_runs() == from_file
