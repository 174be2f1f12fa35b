"""Hands one stage to a work pool, and waits for it."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from uuid import UUID, uuid4

import httpx
from prefect import get_client
from prefect.client.schemas.objects import State
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelling

from flows.worker import REFUSED
from pipeline.core.errors import TransientError, UserError
from pipeline.core.stage import Stage
from pipeline.workspace.remote import Remote

T = TypeVar("T")
HOURS_TO_START = 12  # Without a limit, a pool with no worker would block every later run.
_POLL_SECONDS = 2


def run_on_pool(pool: str, stage: Stage, remote: Remote, stop: threading.Event) -> None:
    deadline = time.monotonic() + HOURS_TO_START * 3600
    # The idempotency key makes it safe to repeat a request whose response was lost.
    submit = partial(_submit, pool, stage, remote, uuid4().hex)
    while (run_id := _try_request(submit)) is None:
        if stop.wait(_POLL_SECONDS) or time.monotonic() > deadline:
            raise UserError(f"Prefect's server didn't take {stage.name}: check that it is up.")
    while (state := _try_request(partial(_state_of, run_id))) is None or not state.is_final():
        unclaimed = state is not None and state.is_scheduled() and time.monotonic() > deadline
        if stop.wait(_POLL_SECONDS) or unclaimed:
            _try_request(partial(_cancel, run_id))
            if unclaimed:
                raise UserError(f"No worker took {stage.name}: start `biorestore worker {pool}`.")
            raise UserError(f"{stage.name} was cancelled.")
    if not state.is_completed():
        is_permanent = state.name == REFUSED or state.is_cancelled()
        raise (UserError if is_permanent else TransientError)(
            f"{stage.name}: {state.message or state.name}"
        )


def _try_request(request: Callable[[], T]) -> T | None:
    """Returns the response, or None while the server is unavailable.

    It never raises a transient error, since retrying the task would start the stage a second time.
    """
    try:
        return request()
    except httpx.TransportError:
        return None
    except httpx.HTTPStatusError as error:
        if (response := error.response).is_server_error or response.status_code in (408, 429):
            return None
        raise UserError(
            f"Prefect's server answered {response.status_code}: check PREFECT_API_URL and "
            "PREFECT_API_AUTH_STRING."
        ) from None
    except ObjectNotFound:
        raise UserError("The stage's run was deleted in Prefect: run this again.") from None


def _submit(pool: str, stage: Stage, remote: Remote, key: str) -> UUID:
    parameters = {
        "name": stage.name,
        "remote": remote.address,
        "settings": remote.settings_for_workers(),
        "files": stage.provenance.files,
        "hashes": stage.hashes,
        "fingerprint": stage.fingerprint,
    }
    try:
        run: Any = run_deployment(
            f"stage/{pool}",
            parameters=parameters,
            timeout=0,
            flow_run_name=stage.name,
            idempotency_key=key,
        )
    except ObjectNotFound:
        raise UserError(
            f"The server has no pool {pool} for stages: run `biorestore deploy`."
        ) from None
    return run.id


def _state_of(run_id: UUID) -> State[Any] | None:
    with get_client(sync_client=True) as client:
        return client.read_flow_run(run_id).state


def _cancel(run_id: UUID) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run_id, Cancelling())
