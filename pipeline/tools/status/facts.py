"""What `status` reports. These fields are the keys of `status --json`."""

from datetime import date, datetime

from pydantic import BaseModel, Field

from pipeline.tracking.champion_alias import Champion
from pipeline.tracking.decisions import GateDecision

FORMAT_VERSION = 1


class RetrainingRun(BaseModel):
    time: datetime
    state: str
    message: str
    page: str | None


class Progress(BaseModel):
    count: int
    needed: int


class SetAsideFile(BaseModel):
    file: str
    reason: str
    received: date | None  # The ledger has a day only for an image that it judged.


class SiteStatus(BaseModel):
    """A field is None if its source is away. `away` then has the reason, by source."""

    format: int = FORMAT_VERSION
    champions: list[Champion] | None = None
    held: bool | None = None
    last_decision: GateDecision | None = None
    runs: list[RetrainingRun] | None = None
    new_captures: Progress | None = None
    validation_people: Progress | None = None
    set_aside: list[SetAsideFile] | None = None
    erasures_waiting: list[date] | None = None
    away: dict[str, str] = Field(default_factory=dict)
