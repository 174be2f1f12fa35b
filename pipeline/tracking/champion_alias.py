"""A model's `champion` alias, and the hold that a rollback of `gformer` puts on the gate."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from mlflow.entities.model_registry import RegisteredModel

from pipeline.core.errors import TransientError
from pipeline.face.params import SCALES
from pipeline.tracking.store import connected

MODEL, ALIAS = "gformer", "champion"
MODELS = (MODEL, *(f"sam3d-x{scale}" for scale in SCALES))
HOLD = (
    "After this rollback, the gate promotes nothing. `biorestore retrain --release` ends the hold."
)
# Tags of the registered model: the champion that the gate last saw or chose, and its predecessor.
_LAST_SEEN, _REPLACED = "gate.last_champion", "gate.replaced"
_LAST_MOVE, _MOVE_FORMAT = "champion.moved", 1


@dataclass(frozen=True)
class Champion:
    """`since` and `by` are None if the alias was last moved in MLflow itself, or by 0.1.0."""

    model: str
    version: int
    since: datetime | None
    by: str | None  # `gate` or `promote`.
    forgotten: bool  # Whether it trained on a person who has since been forgotten.


def version_of(fingerprint: str) -> int:
    """Returns the first version that was registered with this fingerprint, or 0."""
    with connected() as client:
        versions = client.search_model_versions(
            f"name = '{MODEL}' and tags.fingerprint = '{fingerprint}'"
        )
    return min((int(version.version) for version in versions), default=0)


def champion(model: str = MODEL) -> int:
    """Returns the champion's version, or 0 if there is no champion."""
    return _aliased(registered) if (registered := _registered(model)) else 0


def describe_champion(model: str) -> Champion | None:
    if not ((registered := _registered(model)) and (version := _aliased(registered))):
        return None
    move = json.loads(registered.tags.get(_LAST_MOVE, "{}"))
    if (move.get("format"), move.get("version")) != (_MOVE_FORMAT, version):
        move = {}
    since = datetime.fromisoformat(move["time"]) if move else None
    return Champion(model, version, since, move.get("by"), "forgotten" in tags_of(version, model))


def is_held() -> bool:
    """Returns whether a person has rolled the alias back or removed it, with no `release` since."""
    if not (registered := _registered(MODEL)):
        return False
    current, last_seen = _aliased(registered), int(registered.tags.get(_LAST_SEEN, 0))
    is_earlier = current < last_seen or str(current) == registered.tags.get(_REPLACED)
    return current != last_seen and is_earlier


def note_champion() -> None:
    """Records a champion that a person chose, so that a move back from it counts as a rollback."""
    if not is_held():
        release()


def tags_of(version: int, model: str = MODEL) -> dict[str, str]:
    with connected() as client:
        return dict(client.get_model_version(model, str(version)).tags)


def release() -> None:
    """Ends the hold that a rollback puts on promotion."""
    if registered := _registered(MODEL):
        with connected() as client:
            if registered.tags.get(_LAST_SEEN) != str(current := _aliased(registered)):
                client.set_registered_model_tag(MODEL, _REPLACED, 0)  # It was another's.
                client.set_registered_model_tag(MODEL, _LAST_SEEN, current)


def promote(version: int, replacing: int) -> None:
    """Moves the alias for the gate."""
    if champion() != replacing:
        raise TransientError("The champion changed while the gate ran: run it again.")
    with connected() as client:
        client.set_registered_model_tag(MODEL, _REPLACED, replacing)
        client.set_registered_model_alias(MODEL, ALIAS, str(version))
    finish_promotion(version)


def finish_promotion(version: int) -> None:
    _record_move(MODEL, version, by="gate")
    with connected() as client:
        client.set_registered_model_tag(MODEL, _LAST_SEEN, version)
        client.set_model_version_tag(MODEL, str(version), "gate", "promoted")


def move_by_hand(model: str, version: int) -> None:
    """Moves the alias for a person. A move back starts the gate's hold."""
    if model == MODEL:
        note_champion()  # The alias may have been moved in MLflow since the gate last looked.
    with connected() as client:
        client.set_registered_model_alias(model, ALIAS, str(version))
    _record_move(model, version, by="promote")
    if model == MODEL:
        note_champion()


def _registered(model: str) -> RegisteredModel | None:
    with connected() as client:
        exists = client.search_registered_models(f"name = '{model}'")
        return client.get_registered_model(model) if exists else None


def _aliased(registered: RegisteredModel) -> int:
    return int(registered.aliases.get(ALIAS, 0))


def _record_move(model: str, version: int, by: str) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    move = {"format": _MOVE_FORMAT, "version": version, "time": now, "by": by}
    with connected() as client:
        client.set_registered_model_tag(model, _LAST_MOVE, json.dumps(move))
