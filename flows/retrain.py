"""The `retrain` flow: ingest, `capture_crop`, `iris_adapt`, evaluate, gate, promote."""

from collections import Counter
from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.events import emit_event

from flows.outcomes import RETRYING, logged
from flows.reproduce import Reproduction, entered
from pipeline import paths, sharing
from pipeline.data.manifest import Manifest
from pipeline.iris.params import IrisCrop, IrisEvaluate, OwnMatcher
from pipeline.progress import say
from pipeline.recipe import read_params
from pipeline.site import erasure
from pipeline.site.drift import shifts
from pipeline.site.ingest import Night, ingest
from pipeline.site.ledger import Fate, mark_decided, read_ledger
from pipeline.site.params import Retrain
from pipeline.storage import open_store
from pipeline.tracking import promotion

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
    with logged(), entered("retrain", remote, settings):
        sharing.require_supported_remote()
        sharing.require_sites_registry()
        params = Retrain.parse(read_params())
        if release:
            promotion.release()
        Reproduction(may_run=()).run(["iris_train"])
        new, erased = take_in(inbox, params)
        if len(new) < params.min_new and not (force or release or erased):
            summary = (
                f"{len(new)} new captures, and retraining takes {params.min_new}: nothing to do."
            )
        else:
            Reproduction(may_run=_NIGHTLY).run(["iris_evaluate"])
            summary = gate(new, erased, params)
        say(summary)
        return summary


@task(name="ingest", **RETRYING)
def take_in(inbox: str, params: Retrain) -> tuple[list[str], list[str]]:
    """Returns the captures, and the tombstones, that no decision covers yet."""
    today = date.today()
    night = ingest(open_store(inbox), IrisCrop.parse(read_params()), params, today)
    _report(night)
    if (idle := (today - night.ledger.last_usable).days) >= params.idle_nights:
        _announce(IDLE, f"No usable capture has reached {inbox} for {idle} nights.")
    erasure.finish(erased := night.ledger.unsettled())
    return night.ledger.new(), erased


@task(name="gate", **RETRYING)
def gate(new: list[str], erased: list[str], params: Retrain) -> str:
    from pipeline.site.contest import Verdict, hold_contest  # PyTorch: not on a quiet night.

    recipe, (ledger, _) = read_params(), read_ledger(sharing.site_store())
    assert ledger is not None
    barred = {folder for stone in ledger.forgotten.values() for folder in stone.trained_on}
    degradation, own = IrisEvaluate.parse(recipe).degradation, OwnMatcher.parse(recipe)
    result = hold_contest(params, degradation, own, barred)
    if result.figures:
        rows = [{"figure": name, "value": f"{x:.4g}"} for name, x in result.figures.items()]
        create_table_artifact(rows, "gate", str(result))
    if result.verdict is Verdict.PROMOTED:
        _announce(PROMOTED, str(result))
    mark_decided(sharing.site_store(), new, erased)
    return str(result)


def _report(night: Night) -> None:
    fates = Counter(capture.fate for capture in night.judged)
    say(
        f"{len(night.judged)} captures arrived: " + ", ".join(f"{fates[f]} {f}" for f in Fate) + "."
    )
    for capture in night.judged:
        if capture.fate is Fate.SET_ASIDE:
            say(f"Set aside {capture.name!r}: {capture.reason}")
    reasons = Counter(c.reason.partition(":")[0] for c in night.judged if c.fate is Fate.SET_ASIDE)
    for reason, count in reasons.most_common():
        say(f"In all, {count} set aside: {reason}")
    training = [row.quality for row in Manifest.read(paths.IRIS_CROPS).kept("train")]
    found = shifts(training, [capture.quality for capture in night.judged if capture.quality])
    for shift in found:
        say(
            f"{shift.measure}: median {shift.new_median:.3g}, against {shift.training_median:.3g}; "
            f"{shift.outside:.0%} outside the training data's middle 90%"
        )
    if found:
        create_table_artifact([asdict(shift) for shift in found], "quality", "The new captures")


def _announce(event: str, message: str) -> None:
    say(message)
    emit_event(event, {"prefect.resource.id": "biorestore.gformer"}, payload={"message": message})
