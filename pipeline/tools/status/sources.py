"""Asks the ledger, MLflow and Prefect side by side, and changes none of them."""

import multiprocessing
import time
from collections.abc import Callable
from datetime import date
from multiprocessing.pool import ThreadPool
from typing import Any

from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.manifest import Manifest
from pipeline.site.captures import find_ledger
from pipeline.site.gate.people import count_people
from pipeline.site.ingest.inbox import unusable_files
from pipeline.site.ledger import CaptureStatus, Ledger
from pipeline.tools.status.facts import Progress, RetrainingRun, SetAsideFile, SiteStatus
from pipeline.tracking import champion_alias, decisions
from pipeline.tracking.store import has_store, remote_uri
from pipeline.workspace.params_file import RetrainParams, read_params
from pipeline.workspace.shared_results import published_recipe

LEDGER, BASE_DATA, MLFLOW, PREFECT = "ledger", "base data", "MLflow", "Prefect"
SECONDS_TO_ANSWER = 10


def read_status(read_runs: Callable[[], list[RetrainingRun]], has_prefect: bool) -> SiteStatus:
    """`has_prefect` says whether `read_runs` asks a server, and not the workspace's own history."""
    params = RetrainParams.parse(read_params())
    answers, away = _ask({LEDGER: _read_ledger, MLFLOW: _read_registry, PREFECT: read_runs})
    ledger, is_deployed = answers.get(LEDGER, (None, False))
    for source, variable, is_set in (
        (MLFLOW, "MLFLOW_TRACKING_URI", bool(remote_uri())),
        (PREFECT, "PREFECT_API_URL", has_prefect),
    ):
        if is_deployed and not is_set:  # The workspace's own records are from before the site.
            answers.pop(source, None)
            away[source] = f"This site has a server: set {variable}."
        elif LEDGER in away and not is_set:
            away[LEDGER] += f" {variable} isn't set, so {source}'s part is this workspace's own."

    status = SiteStatus(**answers.get(MLFLOW, {}), runs=answers.get(PREFECT), away=away)
    if LEDGER in answers:
        _add_captures(status, ledger or Ledger(fractions=(0, 0), last_usable=date.today()), params)
    return status


def _ask(sources: dict[str, Callable[[], Any]]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the answers, and why each other source gave none.

    This kind of pool, unlike an executor, doesn't keep the process waiting for a server that hangs.
    """
    answers, away, deadline = {}, {}, time.monotonic() + SECONDS_TO_ANSWER
    with ThreadPool(len(sources)) as pool:
        for source, pending in {name: pool.apply_async(f) for name, f in sources.items()}.items():
            try:
                answers[source] = pending.get(max(0, deadline - time.monotonic()))
            except multiprocessing.TimeoutError:
                away[source] = f"It didn't answer in {SECONDS_TO_ANSWER} seconds."
            except (UserError, OSError) as error:
                away[source] = str(error)
    return answers, away


def _read_ledger() -> tuple[Ledger | None, bool]:
    """Also returns whether the site is deployed, since DVC is for one thread at a time."""
    return find_ledger(), bool(published_recipe())


def _read_registry() -> dict[str, Any]:
    if not has_store():
        return {"champions": [], "held": False}
    return {
        "champions": [*filter(None, map(champion_alias.describe_champion, champion_alias.MODELS))],
        "held": champion_alias.is_held(),
        "last_decision": decisions.last_decision(),
    }


def _add_captures(status: SiteStatus, ledger: Ledger, params: RetrainParams) -> None:
    status.new_captures = Progress(count=len(ledger.new()), needed=params.min_new)
    status.erasures_waiting = sorted(ledger.forgotten[key].day for key in ledger.unsettled())
    newest_first = sorted(ledger.captures.values(), key=lambda one: one.received, reverse=True)
    status.set_aside = [
        SetAsideFile(file=capture.name, reason=capture.reason, received=capture.received)
        for capture in newest_first
        if capture.status is CaptureStatus.SET_ASIDE
    ] + [
        SetAsideFile(file=name, reason=reason, received=None)
        for name, reason in unusable_files(ledger.uploads)
    ]
    try:
        people = count_people(Manifest.read(paths.IRIS_CROPS), Manifest(ledger.rows()))
    except UserError:
        status.away[BASE_DATA] = "It isn't prepared here: run `biorestore reproduce iris_crop`."
    else:
        status.validation_people = Progress(count=people, needed=params.min_people)
