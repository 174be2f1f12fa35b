"""The `retrain` flow: ingest, `capture_crop`, `iris_adapt`, evaluate, gate, promote."""

from collections import Counter
from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.events import emit_event

from flows.reproduce import Reproduction, flow_workspace
from flows.retries import RETRY_POLICY, logging_to_prefect
from pipeline.core import paths
from pipeline.core.progress import log
from pipeline.data.manifest import Manifest
from pipeline.iris.params import ExternalMatcherParams, IrisCropParams, IrisEvaluateParams
from pipeline.site.erasure.erase import erase_again
from pipeline.site.ingest.drift import measure_drift
from pipeline.site.ingest.run import IngestResult, ingest
from pipeline.site.ledger import CaptureStatus, mark_decided, read_ledger
from pipeline.tracking import champion_alias
from pipeline.workspace.params_file import RetrainParams, read_params
from pipeline.workspace.remote import require_supported_remote, site_store
from pipeline.workspace.shared_results import require_site_registry
from pipeline.workspace.storage import open_store

PROMOTED, IDLE = "biorestore.promoted", "biorestore.idle"
_NIGHTLY = ("capture_crop", "iris_adapt", "iris_evaluate")


@flow(name="retrain")
def retrain(
    inbox: str,
    remote: str = "",
    force: bool = False,
    release: bool = False,
    settings: dict[str, Any] | None = None,
) -> str:
    """`force` trains however few captures are new; `release` ends a person's hold on promotion."""
    with logging_to_prefect(), flow_workspace("retrain", remote, settings):
        require_supported_remote()
        require_site_registry()
        params = RetrainParams.parse(read_params())
        if release:
            champion_alias.release()
        Reproduction(may_run=()).run(["iris_train"])
        new, erased = ingest_task(inbox, params)
        if len(new) < params.min_new and not (force or release or erased):
            summary = (
                f"{len(new)} new captures, and retraining takes {params.min_new}: nothing to do."
            )
        else:
            Reproduction(may_run=_NIGHTLY).run(["iris_evaluate"])
            summary = gate_task(new, erased, params)
        log(summary)
        return summary


@task(name="ingest", **RETRY_POLICY)
def ingest_task(inbox: str, params: RetrainParams) -> tuple[list[str], list[str]]:
    """Returns the captures, and the tombstones, that no decision covers yet."""
    today = date.today()
    night = ingest(open_store(inbox), IrisCropParams.parse(read_params()), params, today)
    _report(night)
    if (idle := (today - night.ledger.last_usable).days) >= params.idle_nights:
        _notify(IDLE, f"No usable capture has reached {inbox} for {idle} nights.")
    erase_again(erased := night.ledger.unsettled())
    return night.ledger.new(), erased


@task(name="gate", **RETRY_POLICY)
def gate_task(new: list[str], erased: list[str], params: RetrainParams) -> str:
    from pipeline.site.gate.promotion import (
        PromotionStatus,  # PyTorch: not on a quiet night.
        run_promotion,
    )

    recipe, (ledger, _) = read_params(), read_ledger(site_store())
    assert ledger is not None
    barred = {folder for tombstone in ledger.forgotten.values() for folder in tombstone.trained_on}
    degradation, own = (
        IrisEvaluateParams.parse(recipe).degradation,
        ExternalMatcherParams.parse(recipe),
    )
    result = run_promotion(params, degradation, own, barred)
    if result.figures:
        rows = [{"figure": name, "value": f"{x:.4g}"} for name, x in result.figures.items()]
        create_table_artifact(rows, "gate", str(result))
    if result.verdict is PromotionStatus.PROMOTED:
        _notify(PROMOTED, str(result))
    mark_decided(site_store(), new, erased)
    return str(result)


def _report(night: IngestResult) -> None:
    fates = Counter(capture.status for capture in night.judged)
    log(
        f"{len(night.judged)} captures arrived: "
        + ", ".join(f"{fates[f]} {f}" for f in CaptureStatus)
        + "."
    )
    for capture in night.judged:
        if capture.status is CaptureStatus.SET_ASIDE:
            log(f"Set aside {capture.name!r}: {capture.reason}")
    reasons = Counter(
        c.reason.partition(":")[0] for c in night.judged if c.status is CaptureStatus.SET_ASIDE
    )
    for reason, count in reasons.most_common():
        log(f"In all, {count} set aside: {reason}")
    training = [row.quality for row in Manifest.read(paths.IRIS_CROPS).kept("train")]
    found = measure_drift(
        training, [capture.quality for capture in night.judged if capture.quality]
    )
    for shift in found:
        log(
            f"{shift.measure}: median {shift.new_median:.3g}, against {shift.training_median:.3g}; "
            f"{shift.outside:.0%} outside the training data's middle 90%"
        )
    if found:
        create_table_artifact([asdict(shift) for shift in found], "quality", "The new captures")


def _notify(event: str, message: str) -> None:
    log(message)
    emit_event(event, {"prefect.resource.id": "biorestore.gformer"}, payload={"message": message})
