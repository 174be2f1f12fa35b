import threading
from types import SimpleNamespace

import httpx
import pytest
from prefect.states import Completed

from flows import pools
from pipeline.core.errors import TransientError, UserError
from pipeline.workspace.remote import Remote
from tests.recipes import tiny_stage


def answered(status):
    return httpx.HTTPStatusError("", request=None, response=httpx.Response(status))


def run(monkeypatch, submissions, looks):
    """Each list has the server's answers in turn. Returns the keys of the runs asked for."""
    keys = []

    def take(answers):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    def submit(*_, idempotency_key=None, **__):
        keys.append(idempotency_key)
        return take(submissions)

    class Client:
        __enter__, __exit__ = lambda self: self, lambda *_: None
        read_flow_run = staticmethod(lambda _: SimpleNamespace(state=take(looks)))

    monkeypatch.setattr(pools, "_SECONDS_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(pools, "run_deployment", submit)
    monkeypatch.setattr(pools, "get_client", lambda **_: Client())
    pools.run_on_pool(
        "gpu", tiny_stage("iris_train"), Remote("site", "s3://site"), threading.Event()
    )
    return keys


def test_a_server_that_fails_for_a_while_gets_the_stage_once(monkeypatch):
    looks = [answered(503), httpx.ConnectError(""), answered(429), Completed()]
    first, again = run(monkeypatch, [answered(502), SimpleNamespace(id=1)], looks)
    assert first and first == again
    assert not looks


def test_a_refusal_while_the_stage_runs_is_not_tried_again(monkeypatch):
    with pytest.raises(UserError, match="401") as raised:
        run(monkeypatch, [SimpleNamespace(id=1)], [answered(401)])
    assert not isinstance(raised.value, TransientError)
