"""The flow with no server, on a graph of shell commands."""

from pathlib import Path

import dvc  # noqa: F401 (it logs to the stream that it finds on import, which must outlive a test)
import pytest
from prefect.server.api.server import SubprocessASGIServer

from flows import retries
from flows.reproduce import reproduce
from pipeline.core.errors import UserError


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
