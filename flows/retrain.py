"""The `retrain` flow: ingest, `capture_crop`, `iris_adapt`, evaluate, gate, promote."""

from collections import Counter
from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow, task
from prefect.artifacts import create_link_artifact, create_table_artifact
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.states import Completed

from flows.reproduce import Reproduction, flow_workspace
from flows.retries import RETRY_POLICY, logging_to_prefect
from pipeline.core import paths
from pipeline.core.progress import count_of, log, printable
from pipeline.data.manifest import Manifest
from pipeline.iris.params import ExternalMatcherParams, IrisCropParams, IrisEvaluateParams
from pipeline.site.erasure.erase import erase_again
from pipeline.site.gate.people import count_people
from pipeline.site.ingest.drift import measure_drift
from pipeline.site.ingest.run import IngestResult, ingest
from pipeline.site.ledger import Capture, CaptureStatus, mark_decided, read_ledger
from pipeline.tracking import champion_alias
from pipeline.tracking.pages import server_address, version_page
from pipeline.workspace.params_file import RetrainParams, read_params
from pipeline.workspace.remote import require_supported_remote, site_store
from pipeline.workspace.shared_results import require_site_registry
from pipeline.workspace.storage import open_store

PROMOTED, IDLE = "biorestore.promoted", "biorestore.idle"
_RETRAINED_STAGES = ("capture_crop", "iris_adapt", "iris_evaluate")


@flow(name="retrain")
def retrain(
    inbox: str,
    remote: str = "",
    force: bool = False,
    release: bool = False,
    settings: dict[str, Any] | None = None,
) -> State[str]:
    """Retrains on the inbox's new captures. The state's message, for `status`, is the outcome.

    `force` trains however few captures are new. `release` ends the hold that a rollback puts on
    promotion.
    """
    with logging_to_prefect(), flow_workspace("retrain", remote, settings):
        require_supported_remote()
        require_site_registry()
        params = RetrainParams.parse(read_params())
        if release:
            champion_alias.release()
        Reproduction(may_run=()).run(["iris_train"])
        new_captures, tombstones = ingest_task(inbox, params)
        if len(new_captures) < params.min_new and not (force or release or tombstones):
            summary = (
                f"{count_of(len(new_captures), 'new capture')}, and retraining takes "
                f"{params.min_new}: nothing to do."
            )
        else:
            Reproduction(may_run=_RETRAINED_STAGES).run(["capture_crop"])
            _warn_if_undecidable(params)
            Reproduction(may_run=_RETRAINED_STAGES).run(["iris_evaluate"])
            summary = gate_task(new_captures, tombstones, params)
        log(summary)
        return Completed(message=summary, data=summary)


@task(name="ingest", **RETRY_POLICY)
def ingest_task(inbox: str, params: RetrainParams) -> tuple[list[str], list[str]]:
    """Ingests the inbox, and returns the captures and tombstones that no decision covers yet."""
    today = date.today()
    result = ingest(open_store(inbox), IrisCropParams.parse(read_params()), params, today)
    _report_statuses(result.judged)
    log(_count_new(result))
    _report_drift(result.judged)
    if (idle_days := (today - result.ledger.last_usable).days) >= params.idle_nights:
        _notify(IDLE, f"No usable capture has reached {inbox} for {count_of(idle_days, 'night')}.")
    erase_again(tombstones := result.ledger.unsettled())
    return result.ledger.new(), tombstones


@task(name="gate", **RETRY_POLICY)
def gate_task(new_captures: list[str], tombstones: list[str], params: RetrainParams) -> str:
    # This imports PyTorch, which a run with nothing to train on should not wait for.
    from pipeline.site.gate.promotion import PromotionStatus, run_promotion

    recipe, (ledger, _) = read_params(), read_ledger(site_store())
    assert ledger is not None
    forgotten_data = {
        folder for tombstone in ledger.forgotten.values() for folder in tombstone.trained_on
    }
    degradation = IrisEvaluateParams.parse(recipe).degradation
    external = ExternalMatcherParams.parse(recipe)
    result = run_promotion(params, degradation, external, forgotten_data)
    if result.figures:
        rows = [{"figure": name, "value": f"{x:.4g}"} for name, x in result.figures.items()]
        create_table_artifact(rows, "gate", str(result))
    if address := server_address():
        page = version_page(address, champion_alias.MODEL, result.version)
        create_link_artifact(page, "Open it in MLflow", description="The gate's decision")
        log(f"The gate's decision is at {page}")
    if result.status is PromotionStatus.PROMOTED:
        _notify(PROMOTED, str(result))
    mark_decided(site_store(), new_captures, tombstones)
    return str(result)


def _count_new(result: IngestResult) -> str:
    """Says how the good and poor captures that arrived add up to the number that are new."""
    usable = [capture for capture in result.judged if capture.in_use]
    splits = Counter(capture.split for capture in usable)
    arrived, total = sum(capture.is_new for capture in usable), len(result.ledger.new())
    terms = [
        f"{len(usable)} good or poor",
        *([f"less {splits['test']} of test people"] if splits["test"] else []),
        *([f"less {splits['']} withheld under a suspected second name"] if splits[""] else []),
        f"plus {total - arrived} from earlier runs",
    ]
    return f"{', '.join(terms)}: {total} new."


def _warn_if_undecidable(params: RetrainParams) -> None:
    people = count_people(*map(Manifest.read, (paths.IRIS_CROPS, paths.CAPTURE_CROPS)))
    if people < params.min_people:
        log(
            f"The gate can't decide: it takes {params.min_people} validation people with two "
            f"captures of one eye, and has {people}. This run still trains, but can't promote its "
            "model. Stopping it loses no capture."
        )


def _report_statuses(captures: list[Capture]) -> None:
    counts = Counter(capture.status for capture in captures)
    by_status = ", ".join(f"{counts[status]} {status}" for status in CaptureStatus)
    log(f"{count_of(len(captures), 'capture')} arrived: {by_status}.")
    set_aside = [capture for capture in captures if capture.status is CaptureStatus.SET_ASIDE]
    for capture in set_aside:
        log(f"Set aside {capture.name!r}: {printable(capture.reason)}")
    reasons = Counter(capture.reason.partition(":")[0] for capture in set_aside)
    for reason, count in reasons.most_common():
        log(f"In all, {count} set aside: {reason}")


def _report_drift(captures: list[Capture]) -> None:
    training = [row.quality for row in Manifest.read(paths.IRIS_CROPS).kept("train")]
    drifts = measure_drift(training, [capture.quality for capture in captures if capture.quality])
    for drift in drifts:
        log(
            f"{drift.measure}: median {drift.new_median:.3g}, against {drift.training_median:.3g}; "
            f"{drift.outside:.0%} outside the training data's middle 90%"
        )
    if drifts:
        create_table_artifact([asdict(drift) for drift in drifts], "quality", "The new captures")


def _notify(event: str, message: str) -> None:
    log(message)
    emit_event(event, {"prefect.resource.id": "biorestore.gformer"}, payload={"message": message})
