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
    """A column of the table. One that isn't `shown` appears only in the CSV.

    `key` names an estimate, with `{}` in place of a row's condition.
    """

    heading: str
    key: str
    decimals: int
    factor: float = 1
    lower_is_better: bool = False
    shown: bool = True

    @classmethod
    def of(cls, metric: str, prefix: str = "", heading: str = "", shown: bool = True) -> Self:
        """Returns the column for one of the reports' metrics, below `prefix` in metrics.json."""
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
    """A row of the table, compared with the row named `against`.

    Rows with the same `changes` share one experiment.
    """

    name: str
    label: str
    changes: Changes = field(default_factory=dict)
    paper: Mapping[str, float] = field(default_factory=dict)  # By a measure's heading.
    against: str = ""
    condition: str = ""  # It is set only where it differs from the plan's.
    note: str = ""  # How the row differs from the paper's.
    left_out: str = ""  # The reason, if the row isn't run.
    equal_time: bool = False  # It trains for as long as the recipe's network, not as many steps.


@dataclass(frozen=True)
class StudyPlan:
    """A study's rows and measures, of which the first two are the headlines.

    `read` is given a folder that holds an experiment's `outputs`.
    """

    title: str
    source: str  # The paper's table.
    target: str
    trainer: str  # The stage whose steps and time are reported.
    outputs: Sequence[Path]
    read: Callable[[Path], Estimates]
    condition: str
    measures: Sequence[Measure]
    rows: Sequence[StudyRow]
    notes: Sequence[str]
    changes: Changes = field(default_factory=dict)  # These apply to every row.


def with_changes(params: Params, changes: Changes) -> dict[str, dict[str, Any]]:
    result = {section: dict(values) for section, values in params.items()}
    for name, value in changes.items():
        section, _, key = name.partition(".")
        result.setdefault(section, {})[key] = value
    return result


def reseeded(params: Params, section: str, against: str) -> StudyRow:
    """Returns the row that shows seed variance, which the intervals over people don't cover."""
    changes = {f"{section}.seed": params[section]["seed"] + 1}
    return StudyRow(OTHER_SEED, "The same, another seed", changes, against=against)
