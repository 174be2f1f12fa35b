import threading
from types import SimpleNamespace

import httpx
import pytest
from prefect.states import Completed

from flows import pools
from pipeline.core.errors import TransientError, UserError
from pipeline.workspace.remote import Remote
from tests.recipes import tiny_stage


def http_error(status):
    return httpx.HTTPStatusError("", request=None, response=httpx.Response(status))


def run_with_responses(monkeypatch, submissions, polls):
    """Runs a stage against these responses, and returns the idempotency keys that it sent."""
    keys = []

    def take(responses):
        if isinstance(response := responses.pop(0), Exception):
            raise response
        return response

    def submit(*_, idempotency_key=None, **__):
        keys.append(idempotency_key)
        return take(submissions)

    class Client:
        __enter__, __exit__ = lambda self: self, lambda *_: None
        read_flow_run = staticmethod(lambda _: SimpleNamespace(state=take(polls)))

    monkeypatch.setattr(pools, "_POLL_SECONDS", 0)
    monkeypatch.setattr(pools, "run_deployment", submit)
    monkeypatch.setattr(pools, "get_client", lambda **_: Client())
    pools.run_on_pool(
        "gpu", tiny_stage("iris_train"), Remote("site", "s3://site"), threading.Event()
    )
    return keys


def test_a_server_that_fails_for_a_while_gets_the_stage_once(monkeypatch):
    polls = [http_error(503), httpx.ConnectError(""), http_error(429), Completed()]
    first, again = run_with_responses(monkeypatch, [http_error(502), SimpleNamespace(id=1)], polls)
    assert first and first == again
    assert not polls


def test_a_refusal_while_the_stage_runs_is_not_tried_again(monkeypatch):
    with pytest.raises(UserError, match="401") as raised:
        run_with_responses(monkeypatch, [SimpleNamespace(id=1)], [http_error(401)])
    assert not isinstance(raised.value, TransientError)
