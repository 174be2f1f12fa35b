"""What the gate and `forget` have recorded about a model, by the SHA-256 of its weights.

The registry's tags hold it for everyone. The workspace that recorded it keeps a copy too, for a
weights file that outlives its version or is used while MLflow is out of reach.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from filelock import FileLock

from biorestore import atomic
from pipeline.core import paths

FORGOTTEN = "it trained on a person who has since been forgotten"
_STATUS_FILE = paths.STATE / "standing-v1.json"


@dataclass(frozen=True)
class ModelStatus:
    model: str  # Its name in the registry.
    sha256: str
    gate: str = ""
    reason: str = ""
    forgotten: bool = False


def record_status(status: ModelStatus) -> None:
    """Replaces the gate's last decision on these weights. A mark by `forget` always stays."""
    with FileLock(paths.lock("standing")):
        kept = [
            other
            for other in recorded_statuses()
            if (other.sha256, other.forgotten) != (status.sha256, status.forgotten)
        ]
        atomic.write(
            _STATUS_FILE, json.dumps([asdict(entry) for entry in (*kept, status)]).encode()
        )


def recorded_statuses() -> list[ModelStatus]:
    return (
        [ModelStatus(**entry) for entry in json.loads(_STATUS_FILE.read_bytes())]
        if _STATUS_FILE.exists()
        else []
    )


def reason_against(sha256: str, statuses: Iterable[ModelStatus]) -> str:
    """Returns why these weights shouldn't be used, or an empty string.

    The same weights may be registered more than once, and so have several statuses.
    """
    matching = [status for status in statuses if status.sha256 == sha256]
    if any(status.forgotten for status in matching):
        return FORGOTTEN
    if not (judged := [status for status in matching if status.gate]):
        return ""
    if any(status.gate not in ("refused", "held") for status in judged):
        return ""
    return f"the gate {judged[-1].gate} it ({judged[-1].reason})"
