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
HOURS_TO_START = 12  # Else a pool with no worker would block every later night, in silence.
_SECONDS_BETWEEN_LOOKS = 2


def run_on_pool(pool: str, stage: Stage, remote: Remote, stop: threading.Event) -> None:
    deadline = time.monotonic() + HOURS_TO_START * 3600
    # With one key, a request whose answer was lost can be sent again.
    submit = partial(_submit, pool, stage, remote, uuid4().hex)
    while (run := _unless_away(submit)) is None:
        if stop.wait(_SECONDS_BETWEEN_LOOKS) or time.monotonic() > deadline:
            raise UserError(f"Prefect's server didn't take {stage.name}: check that it is up.")
    while (state := _unless_away(partial(_state_of, run))) is None or not state.is_final():
        unclaimed = state is not None and state.is_scheduled() and time.monotonic() > deadline
        if stop.wait(_SECONDS_BETWEEN_LOOKS) or unclaimed:
            _unless_away(partial(_cancel, run))
            if unclaimed:
                raise UserError(f"No worker took {stage.name}: start `biorestore worker {pool}`.")
            raise UserError(f"{stage.name} was cancelled.")
    if not state.is_completed():
        final = state.name == REFUSED or state.is_cancelled()
        raise (UserError if final else TransientError)(
            f"{stage.name}: {state.message or state.name}"
        )


def _unless_away(request: Callable[[], T]) -> T | None:
    """Raises nothing that is tried again: a second try would start the stage a second time."""
    try:
        return request()
    except httpx.TransportError:
        return None
    except httpx.HTTPStatusError as error:
        if (answer := error.response).is_server_error or answer.status_code in (408, 429):
            return None
        raise UserError(
            f"Prefect's server answered {answer.status_code}: check PREFECT_API_URL and "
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


def _state_of(run: UUID) -> State[Any] | None:
    with get_client(sync_client=True) as client:
        return client.read_flow_run(run).state


def _cancel(run: UUID) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run, Cancelling())
