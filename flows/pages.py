"""The addresses of Prefect's pages."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urljoin

import httpx
from prefect import settings
from prefect.utilities.urls import url_for

_SECONDS_TO_ANSWER = 3


@contextmanager
def linking_to_current_ui() -> Iterator[None]:
    """Points Prefect's links at its second UI, if the server has one.

    By default they lead to the first, which shows a blank page in place of a run, and no login
    form, to a browser that hasn't logged in.
    """
    changes: dict[Any, str] = {}
    if address := settings.get_current_settings().ui_url:
        with suppress(httpx.HTTPError, ValueError):  # A link is no reason to fail.
            answer = httpx.get(f"{address.rstrip('/')}/ui-settings", timeout=_SECONDS_TO_ANSWER)
            changes[settings.PREFECT_UI_URL] = urljoin(address, answer.json().get("v2_base_url"))
    with settings.temporary_settings(changes):
        yield


def deployment_page(deployment_id: str) -> str:
    """The login form appends a second query, which breaks the page unless a fragment takes it."""
    with linking_to_current_ui():
        return f"{url_for('deployment', obj_id=deployment_id)}?tab=Runs#schedule"
