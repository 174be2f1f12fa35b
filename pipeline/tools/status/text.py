"""A site's status in words, for a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from pipeline.core.progress import count_of, printable
from pipeline.tools.status.facts import RetrainingRun, SetAsideFile, SiteStatus
from pipeline.tracking.champion_alias import HOLD, MODEL, Champion
from pipeline.tracking.decisions import GateDecision
from pipeline.tracking.model_status import FORGOTTEN
from pipeline.tracking.pages import server_address, version_page

FILES_PER_REASON = 3
_MOVERS = {"gate": "the gate", "promote": "`biorestore promote`"}
_DECISIONS = {"passed": "passed, but its promotion was interrupted"}


def describe(status: SiteStatus) -> str:
    """Any line may hold a name from a camera, so all of them are escaped."""
    sections = {
        "Away, so left out below": [f"{source}: {why}" for source, why in status.away.items()],
        "Live models": [] if status.champions is None else [*_models(status.champions, status)],
        "The gate's last decision": [*_decision(last)] if (last := status.last_decision) else [],
        "Last runs": [] if status.runs is None else [*_runs(status.runs)] or ["None yet."],
        "The next run": [*_next_run(status)],
        "Set aside": [] if status.set_aside is None else [*_files(status.set_aside)] or ["None."],
    }
    return "\n\n".join(
        "\n  ".join([title, *map(printable, lines)]) for title, lines in sections.items() if lines
    )


def _models(champions: Sequence[Champion], status: SiteStatus) -> Iterator[str]:
    if MODEL not in (champion.model for champion in champions):
        yield f"{MODEL} has no champion."
    for champion in champions:
        since = "since a time that wasn't recorded"
        if champion.since and champion.by:
            since = f"since {_local(champion.since)}, by {_MOVERS[champion.by]}"
        yield f"{champion.model} version {champion.version}, {since}."
        if champion.forgotten:
            yield f"  Warning: {FORGOTTEN}."
    if status.held:
        yield HOLD


def _decision(last: GateDecision) -> Iterator[str]:
    when = f" on {_local(last.time)}" if last.time else ""
    decision = _DECISIONS.get(last.decision, last.decision)
    yield f"Version {last.version} was compared with {last.against}{when}, and was {decision}."
    yield f"Why: {last.reason}."
    if address := server_address():
        yield version_page(address, MODEL, last.version)


def _runs(runs: Sequence[RetrainingRun]) -> Iterator[str]:
    for run in runs:
        yield f"{_local(run.time)}  {run.state:9}  {run.message}".rstrip()
        if run.page and run.state != "completed":
            yield f"  {run.page}"


def _next_run(status: SiteStatus) -> Iterator[str]:
    if new := status.new_captures:
        yield f"New captures: {new.count}, and retraining takes {new.needed}."
    if people := status.validation_people:
        missing = people.needed - people.count
        verdict = f" It refuses every model until it has {missing} more." if missing > 0 else ""
        yield f"Validation people: {people.count}, and the gate takes {people.needed}.{verdict}"
    if days := status.erasures_waiting:
        yield (
            f"Erasures waiting for a retraining: {len(days)}, the oldest from {days[0]}. The next "
            "run trains however few captures are new."
        )
    elif days is not None:
        yield "Erasures waiting for a retraining: none."


def _files(files: Sequence[SetAsideFile]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for file in files:
        reason, _, detail = file.reason.partition(": ")
        by_reason[reason].append(f"{file.file} ({detail})" if detail else file.file)
    for reason, names in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        yield f"{count_of(len(names), 'file')}: {reason}"
        yield from (f"  {name}" for name in names[:FILES_PER_REASON])
        if len(names) > FILES_PER_REASON:
            yield f"  and {len(names) - FILES_PER_REASON} more, which --json lists"


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M %Z}"
