"""The `champion` alias of `gformer`, and the gate's decisions on its versions."""

import json
from collections.abc import Mapping

from pipeline.core.errors import TransientError
from pipeline.tracking.model_status import record_status
from pipeline.tracking.registry import status_of
from pipeline.tracking.store import connected

MODEL, ALIAS = "gformer", "champion"
# Tags of the registered model: the champion that the gate last saw or chose, and its predecessor.
_LAST_SEEN, _REPLACED = "gate.last_champion", "gate.replaced"


def version_of(fingerprint: str) -> int:
    """Returns the first version that was registered with this fingerprint, or 0."""
    with connected() as client:
        versions = client.search_model_versions(
            f"name = '{MODEL}' and tags.fingerprint = '{fingerprint}'"
        )
    return min((int(version.version) for version in versions), default=0)


def champion() -> int:
    """Returns the champion's version, or 0 if there is no champion."""
    with connected() as client:
        registered = client.search_registered_models(f"name = '{MODEL}'")
        return int(client.get_registered_model(MODEL).aliases.get(ALIAS, 0)) if registered else 0


def is_held() -> bool:
    """Returns whether a person has rolled the alias back or removed it, with no `release` since."""
    with connected() as client:
        tags, current = client.get_registered_model(MODEL).tags, champion()
        last_seen = int(tags.get(_LAST_SEEN, 0))
        if current != last_seen and (current < last_seen or str(current) == tags.get(_REPLACED)):
            return True
        client.set_registered_model_tag(MODEL, _LAST_SEEN, current)
    return False


def tags_of(version: int) -> dict[str, str]:
    with connected() as client:
        return dict(client.get_model_version(MODEL, str(version)).tags)


def release() -> None:
    """Ends the hold that a rollback puts on promotion."""
    with connected() as client:
        if client.search_registered_models(f"name = '{MODEL}'"):
            client.set_registered_model_tag(MODEL, _LAST_SEEN, champion())


def promote(version: int, replacing: int) -> None:
    if champion() != replacing:
        raise TransientError("The champion changed while the gate ran: run it again.")
    with connected() as client:
        client.set_registered_model_tag(MODEL, _REPLACED, replacing)
        client.set_registered_model_alias(MODEL, ALIAS, str(version))
    finish_promotion(version)


def finish_promotion(version: int) -> None:
    with connected() as client:
        client.set_registered_model_tag(MODEL, _LAST_SEEN, version)
        client.set_model_version_tag(MODEL, str(version), "gate", "promoted")


def record_decision(
    version: int, decision: str, reason: str, against: int, figures: Mapping[str, float]
) -> None:
    """Tags a version with the gate's decision on it."""
    tags = {
        "gate.against": f"version {against}" if against else "no restoration",
        "gate.figures": json.dumps({name: float(f"{x:.4g}") for name, x in figures.items()}),
        "gate.reason": reason,
        "gate": decision,
    }
    with connected() as client:
        for name, value in tags.items():
            client.set_model_version_tag(MODEL, str(version), name, value)
        record_status(status_of(client, client.get_model_version(MODEL, str(version))))
