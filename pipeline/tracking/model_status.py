"""What the gate and `forget` have said of a model, by the SHA-256 of its weights.

The registry's tags hold it for everyone. The workspace where it was said keeps a note too, for a
weights file that outlives its version, or that is used while MLflow is out of reach.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from filelock import FileLock

from biorestore import atomic
from pipeline.core import paths

FORGOTTEN = "it trained on a person who has since been forgotten"
_NOTES = paths.STATE / "standing-v1.json"


@dataclass(frozen=True)
class ModelStatus:
    model: str  # Its name in the registry.
    sha256: str
    gate: str = ""
    reason: str = ""
    forgotten: bool = False


def record_status(standing: ModelStatus) -> None:
    """A decision of the gate replaces its last one on those weights. A mark stays."""
    with FileLock(paths.lock("standing")):
        kept = [
            other
            for other in recorded_statuses()
            if (other.sha256, other.forgotten) != (standing.sha256, standing.forgotten)
        ]
        atomic.write(_NOTES, json.dumps([asdict(one) for one in (*kept, standing)]).encode())


def recorded_statuses() -> list[ModelStatus]:
    return (
        [ModelStatus(**one) for one in json.loads(_NOTES.read_bytes())] if _NOTES.exists() else []
    )


def reason_against(sha256: str, standings: Iterable[ModelStatus]) -> str:
    """Why those weights shouldn't be used. The same ones may be registered more than once."""
    own = [standing for standing in standings if standing.sha256 == sha256]
    if any(standing.forgotten for standing in own):
        return FORGOTTEN
    if not (judged := [standing for standing in own if standing.gate]):
        return ""
    if any(standing.gate not in ("refused", "held") for standing in judged):
        return ""
    return f"the gate {judged[-1].gate} it ({judged[-1].reason})"
