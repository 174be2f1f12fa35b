"""The last retraining runs. Only Prefect knows of those that crashed or found S3 away."""

import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import httpx
from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.sorting import FlowRunSort
from prefect.utilities.urls import url_for

from flows.foreground import PRIVATE_DATABASE
from flows.pages import linking_to_current_ui
from flows.worker import has_server
from pipeline.core.errors import TransientError
from pipeline.tools.status.facts import RetrainingRun

RUNS_SHOWN = 7
_FLOW = "retrain"
_PREAMBLE = re.compile(r"^Flow run encountered an exception[:.] ((User|Transient)Error: )?")
_UNFINISHED = {
    "SCHEDULED": ("late", "No cpu worker has taken it yet."),
    "PENDING": ("running", "It is starting."),
    "RUNNING": ("running", "It is still at work, unless it was killed."),
    "CANCELLING": ("cancelled", "It is being stopped."),
}
_QUERY = """
    SELECT run.expected_start_time, state.type, state.message
    FROM flow_run AS run
    JOIN flow ON flow.id = run.flow_id
    JOIN flow_run_state AS state ON state.id = run.state_id
    WHERE flow.name = ? ORDER BY run.expected_start_time DESC LIMIT ?
"""


def last_runs() -> list[RetrainingRun]:
    """Returns the runs that were due by now, the newest first."""
    try:
        return _from_server() if has_server() else _from_private_database()
    except httpx.HTTPError as error:
        cause = error.response.reason_phrase if isinstance(error, httpx.HTTPStatusError) else error
        raise TransientError(
            f"Its server didn't answer ({cause}): check PREFECT_API_URL and "
            "PREFECT_API_AUTH_STRING."
        ) from None
    except sqlite3.Error as error:
        raise TransientError(f"Couldn't read {PRIVATE_DATABASE} ({error}).") from None


def _from_server() -> list[RetrainingRun]:
    is_due = filters.FlowRunFilterExpectedStartTime.model_validate({"before_": datetime.now(UTC)})
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(
            flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=[_FLOW])),
            flow_run_filter=filters.FlowRunFilter(expected_start_time=is_due),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
            limit=RUNS_SHOWN,
        )
    with linking_to_current_ui():
        return [
            _run(run.expected_start_time, run.state.type.value, run.state.message, url_for(run))
            for run in runs
            if run.state and run.expected_start_time
        ]


def _from_private_database() -> list[RetrainingRun]:
    """Reads the file itself, because a temporary server takes many seconds to start, and writes."""
    if not PRIVATE_DATABASE.exists():
        return []
    address = f"{PRIVATE_DATABASE.resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as database:
        rows = database.execute(_QUERY, (_FLOW, RUNS_SHOWN)).fetchall()
    return [
        _run(datetime.fromisoformat(time).replace(tzinfo=UTC), state, message, None)
        for time, state, message in rows
    ]


def _run(time: datetime, state: str, message: str | None, page: str | None) -> RetrainingRun:
    state, message = _UNFINISHED.get(state, (state.lower(), _PREAMBLE.sub("", message or "")))
    return RetrainingRun(time=time, state=state, message=message, page=page)
