"""Which failed tasks are retried, and what reaches a run's log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect import get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import TerminationSignal

from pipeline.core import progress
from pipeline.core.errors import TransientError, UserError


def _should_retry(_task: object, _run: object, state: State[Any]) -> bool:
    error = state.data
    return isinstance(error, TransientError) or not isinstance(error, UserError)


# Prefect's own cache stays off: DVC knows what is stale.
RETRY_POLICY: dict[str, Any] = {
    "cache_policy": NO_CACHE,
    "retries": 2,
    "retry_delay_seconds": [10, 120],
    "retry_condition_fn": _should_retry,
}


@contextmanager
def logging_to_prefect() -> Iterator[None]:
    """Sends the pipeline's messages to the run's log, which outlives a worker's terminal."""
    with progress.logging_to(get_run_logger().info):
        yield


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], UserError | TerminationSignal):
        record.exc_info = None
    return True


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_without_traceback)
