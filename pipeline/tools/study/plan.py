"""What a study runs, and what its table shows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pipeline.metrics.bootstrap import Estimate
from pipeline.metrics.tables import METRICS

Params = Mapping[str, Mapping[str, Any]]
Changes = Mapping[str, object]  # By `section.key`.
Estimates = Mapping[str, Estimate]
OTHER_SEED = "other-seed"


@dataclass(frozen=True)
class Measure:
    """`key` names an estimate, with `{}` for a row's arm. Only the CSV has those not `shown`."""

    heading: str
    key: str
    decimals: int
    factor: float = 1
    lower_is_better: bool = False
    shown: bool = True

    @classmethod
    def of(cls, metric: str, prefix: str = "", heading: str = "", shown: bool = True) -> Self:
        """One of the reports' metrics, found below `prefix` in metrics.json."""
        style = METRICS[metric]
        return cls(
            heading or style.heading,
            f"{prefix}{{}}/{metric}",
            style.decimals,
            style.factor,
            style.lower_is_better,
            shown,
        )


@dataclass(frozen=True)
class StudyRow:
    """Rows with the same `changes` share one experiment. `against` is another row's name."""

    name: str
    label: str
    changes: Changes = field(default_factory=dict)
    paper: Mapping[str, float] = field(default_factory=dict)  # By a measure's heading.
    against: str = ""
    arm: str = ""  # If it isn't the plan's.
    note: str = ""  # What stands in for the paper's part.
    left_out: str = ""  # Why.
    equal_time: bool = False  # It trains for as long as the recipe's network, not as many steps.


@dataclass(frozen=True)
class StudyPlan:
    """`read` gets a folder with an experiment's `outputs`. The first two measures are headlines."""

    title: str
    source: str  # The paper's table.
    target: str
    trainer: str  # Whose steps and time are reported.
    outputs: Sequence[Path]
    read: Callable[[Path], Estimates]
    arm: str
    measures: Sequence[Measure]
    rows: Sequence[StudyRow]
    notes: Sequence[str]
    changes: Changes = field(default_factory=dict)  # For every row.


def with_changes(params: Params, changes: Changes) -> dict[str, dict[str, Any]]:
    result = {section: dict(values) for section, values in params.items()}
    for name, value in changes.items():
        section, _, key = name.partition(".")
        result.setdefault(section, {})[key] = value
    return result


def reseeded(params: Params, section: str, against: str) -> StudyRow:
    """Intervals cover the choice of people alone. This row shows what training's luck adds."""
    changes = {f"{section}.seed": params[section]["seed"] + 1}
    return StudyRow(OTHER_SEED, "The same, another seed", changes, against=against)
