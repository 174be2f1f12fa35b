"""Hands one stage to a work pool, and waits for it."""

import threading
import time
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.objects import State
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelling

from flows.worker import REFUSED
from pipeline.errors import PassingError, UserError
from pipeline.stage import Stage

HOURS_TO_START = 12  # Else a pool with no worker would block every later night, in silence.
_SECONDS_BETWEEN_LOOKS = 2


def run_on(pool: str, stage: Stage, remote: str, stop: threading.Event) -> None:
    parameters = {
        "name": stage.name,
        "remote": remote,
        "files": stage.provenance.files,
        "hashes": stage.hashes,
        "fingerprint": stage.fingerprint,
    }
    try:
        run: Any = run_deployment(
            f"stage/{pool}", parameters=parameters, timeout=0, flow_run_name=stage.name
        )
    except ObjectNotFound:
        raise UserError(
            f"The server has no pool {pool} for stages: run `biorestore deploy`."
        ) from None
    deadline = time.monotonic() + HOURS_TO_START * 3600
    while (state := _state_of(run.id)) is None or not state.is_final():
        unclaimed = state is not None and state.is_scheduled() and time.monotonic() > deadline
        if stop.wait(_SECONDS_BETWEEN_LOOKS) or unclaimed:
            with get_client(sync_client=True) as client:
                client.set_flow_run_state(run.id, Cancelling())
            if unclaimed:
                raise UserError(f"No worker took {stage.name}: start `biorestore worker {pool}`.")
            raise UserError(f"{stage.name} was cancelled.")
    if not state.is_completed():
        final = state.name == REFUSED or state.is_cancelled()
        raise (UserError if final else PassingError)(f"{stage.name}: {state.message or state.name}")


def _state_of(run: UUID) -> State[Any] | None:
    """None while the server is away, which is no reason to start the stage a second time."""
    with suppress(httpx.TransportError), get_client(sync_client=True) as client:
        return client.read_flow_run(run).state
    return None
