"""`biorestore promote`: makes a version the champion, whatever the gate thought of it."""

import re
from collections.abc import Iterator
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.site.ledger import read_ledger
from pipeline.site.tombstones import cache_tombstones, cached_tombstones
from pipeline.tracking import champion_alias
from pipeline.tracking.champion_alias import MODEL, MODELS
from pipeline.tracking.erasure import mark_versions
from pipeline.tracking.model_status import FORGOTTEN, reason_against, recorded_statuses
from pipeline.tracking.registry import read_statuses, status_of, versions_of
from pipeline.tracking.store import connected, has_store
from pipeline.workspace.remote import site_store
from pipeline.workspace.shared_results import require_site_registry

_VERSION = re.compile(rf"(models:/)?((?P<model>{'|'.join(MODELS)})/)?(?P<number>[0-9]{{1,9}})")


def promote(reference: str) -> Iterator[str]:
    """Moves the alias, and yields what the operator should know."""
    if not (parts := _VERSION.fullmatch(reference)):
        raise UserError(
            f"{reference!r} isn't a version: give a number for {MODEL}, or NAME/NUMBER for one of "
            f"{', '.join(MODELS)}."
        )
    model, number = parts["model"] or MODEL, int(parts["number"])
    _require_registry()
    # A version that was training while `forget` ran has no mark yet.
    mark_versions({data for one in cached_tombstones().values() for data in one.trained_on})
    if (objection := _objection_to(model, number)) == FORGOTTEN:
        raise UserError(f"{model} version {number} can't be the champion: {FORGOTTEN}.")

    previous, was_held = champion_alias.champion(model), champion_alias.is_held()
    if previous == number:
        yield f"{model} version {number} is already the champion."
    else:
        champion_alias.move_by_hand(model, number)
        replaced = f", in place of version {previous}" if previous else ""
        yield f"{model} version {number} is now the champion{replaced}."
    if objection:
        yield f"Warning: {objection}."
    if model == MODEL and champion_alias.is_held():
        yield champion_alias.HOLD
    elif model == MODEL and was_held:
        yield "The hold has ended: the gate promotes again."


def _require_registry() -> None:
    if Path(".dvc").is_dir():
        require_site_registry()
        if ledger := read_ledger(site_store())[0]:
            cache_tombstones(ledger)
    if not has_store():
        raise UserError(
            "No model is registered here: run this in a workspace that has trained one, or set "
            "MLFLOW_TRACKING_URI."
        )


def _objection_to(model: str, number: int) -> str:
    """What the gate or `forget` holds against this version's weights, under any number."""
    with connected() as client:
        # A version with no run wasn't registered by biorestore, and has no weights to serve.
        versions = {int(one.version): one for one in versions_of(client, model) if one.run_id}
        if number not in versions:
            newest = f"the newest is {max(versions)}" if versions else "it has none yet"
            raise UserError(f"{model} has no version {number}: {newest}.")
        sha256 = status_of(client, versions[number]).sha256
    return reason_against(sha256, recorded_statuses() + read_statuses(model))
