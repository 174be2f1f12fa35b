"""The gate's decisions, as the versions of `gformer` hold them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from pipeline.tracking.champion_alias import MODEL
from pipeline.tracking.model_status import record_status
from pipeline.tracking.registry import status_of, versions_of
from pipeline.tracking.store import connected

_END_OF_PAGE = "\n\n---\n\n"  # In a version's description, the decision's page comes before this.
_START_OF_PAGE = "### The gate: "


@dataclass(frozen=True)
class GateDecision:
    """`time` is None for a decision of 0.1.0's."""

    version: int
    decision: str
    reason: str
    against: str
    time: datetime | None


def record_decision(
    version: int, decision: str, reason: str, against: int, figures: Mapping[str, float]
) -> None:
    """Tags a version with the gate's decision on it."""
    tags = {
        "gate.against": f"version {against}" if against else "no restoration",
        "gate.figures": json.dumps({name: float(f"{x:.4g}") for name, x in figures.items()}),
        "gate.reason": reason,
        "gate.time": datetime.now(UTC).isoformat(),
        "gate": decision,
    }
    with connected() as client:
        for name, value in tags.items():
            client.set_model_version_tag(MODEL, str(version), name, value)
        record_status(status_of(client, client.get_model_version(MODEL, str(version))))


def show_decision(version: int, decision: str, page: str) -> None:
    """Puts a page of markdown at the top of a version's description, in place of an earlier one."""
    with connected() as client:
        description = client.get_model_version(MODEL, str(version)).description or ""
        above, found, below = description.partition(_START_OF_PAGE)
        others = above + below.partition(_END_OF_PAGE)[2] if found else description
        text = f"{_START_OF_PAGE}{decision}\n\n{page}{_END_OF_PAGE}{others}"
        client.update_model_version(MODEL, str(version), text)


def last_decision() -> GateDecision | None:
    """The newest version may not be the one judged last, since a version can be judged again."""
    with connected() as client:
        judged = [version for version in versions_of(client, MODEL) if "gate" in version.tags]
    if not judged:
        return None
    last = max(judged, key=lambda one: (one.tags.get("gate.time", ""), int(one.version)))
    tags = last.tags
    reason, against = tags.get("gate.reason", ""), tags.get("gate.against", "")
    time = datetime.fromisoformat(tags["gate.time"]) if "gate.time" in tags else None
    return GateDecision(int(last.version), tags["gate"], reason, against, time)
