"""A study's table: a page, a text summary, and every figure as CSV."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from pipeline.metrics.bootstrap import Estimate
from pipeline.metrics.report import Report, ReportSection
from pipeline.metrics.tables import Table
from pipeline.tools.study.plan import OTHER_SEED, Estimates, Measure, StudyPlan, StudyRow

_HEADLINES = 2
_CSV = "row", "measure", "value", "low", "high", "against", "change", "change_low", "change_high"


@dataclass(frozen=True)
class ExperimentResult:
    """The result of one row's experiment. `training` says how long it trained."""

    experiment: str
    estimates: Estimates
    training: str


@dataclass(frozen=True)
class StudyTable:
    """A plan with its `results`, which hold each row that ran, by name."""

    plan: StudyPlan
    results: Mapping[str, ExperimentResult]

    def value(self, row: StudyRow, measure: Measure) -> Estimate | None:
        result = self.results.get(row.name)
        key = measure.key.format(row.condition or self.plan.condition)
        return result.estimates.get(key) if result else None

    def change(self, row: StudyRow, measure: Measure) -> Estimate | None:
        reference = self._reference(row)
        value, reference_value = (
            self.value(row, measure),
            reference and self.value(reference, measure),
        )
        return value - reference_value if value and reference_value else None

    def write(self, folder: Path, subtitle: str, sample_data: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        plan = self.plan
        with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([(*_CSV, "paper", "note", "experiment"), *self._records()])
        headlines, rest = plan.measures[:_HEADLINES], plan.measures[_HEADLINES:]
        rest = [m for m in rest if m.shown and any(self.value(row, m) for row in plan.rows)]
        sections = [
            ReportSection("Results", [self._table(headlines, "\n"), _method(plan), *plan.notes])
        ]
        if rest:  # In one table they would push the notes off the page.
            sections.append(ReportSection("Other measures", [self._table(rest, "\n", notes=False)]))
        Report(
            title=plan.title,
            subtitle=subtitle,
            verdict=" ".join(map(self._verdict, headlines)),
            summary=self._table(headlines, "  "),
            sections=sections,
            sample_data=sample_data,
        ).write(folder)

    def _reference(self, row: StudyRow) -> StudyRow | None:
        return next((other for other in self.plan.rows if other.name == row.against), None)

    def _table(self, measures: Sequence[Measure], separator: str, notes: bool = True) -> Table:
        rows = []
        for row in self.plan.rows:
            reference = self._reference(row) if row.name in self.results else None
            cells = [separator.join(self._cell(row, measure)) for measure in measures]
            remarks = [reference.label if reference else "", self._note(row)] if notes else []
            rows.append([row.label, *cells, *remarks])
        header = ["Row", *(m.heading for m in measures), *(["Against", "Note"] if notes else [])]
        return Table(header, rows, numeric=False)

    def _cell(self, row: StudyRow, measure: Measure) -> Iterator[str]:
        style, value = f".{measure.decimals}f", self.value(row, measure)
        yield format(measure.factor * value.value, style) if value else "-"
        if change := self.change(row, measure):
            yield change.text(f"+{style}", measure.factor)
        if measure.heading in row.paper:
            yield f"paper {row.paper[measure.heading]:{style}}"

    def _note(self, row: StudyRow) -> str:
        if row.left_out:
            return f"Left out: {row.left_out}"
        training = "" if row.condition else self.results[row.name].training
        return "; ".join(filter(None, (training, row.note)))

    def _verdict(self, measure: Measure) -> str:
        sides: dict[str, list[str]] = {"above": [], "below": []}
        seeds = [self.change(row, measure) for row in self.plan.rows if row.name == OTHER_SEED]
        seed_noise = max((abs(x) for change in seeds if change for x in change.interval), default=0)
        for row in self.plan.rows:
            if change := self.change(row, measure):
                low, high = change.interval
                if (low > 0 or high < 0) and abs(change.value) > seed_noise:
                    sides["above" if low > 0 else "below"].append(row.label)
        words = ("worse", "better") if measure.lower_is_better else ("better", "worse")
        parts = [
            f"clearly {word}: {'; '.join(labels)}"
            for word, labels in zip(words, sides.values(), strict=True)
            if labels
        ]
        name = measure.heading.partition(",")[0]
        findings = ". And ".join(parts) or "no row clearly differs"
        return f"By {name}, each against its reference, {findings}."

    def _records(self) -> Iterator[list[str]]:
        def figures(estimate: Estimate | None, factor: float) -> list[str]:
            values = (estimate.value, *estimate.interval) if estimate else ()
            return [f"{factor * value:.6g}" for value in values] or [""] * 3

        for row, measure in product(self.plan.rows, self.plan.measures):
            value, change = self.value(row, measure), self.change(row, measure)
            if value or measure.heading in row.paper or measure is self.plan.measures[0]:
                result = self.results.get(row.name)
                yield [
                    *(row.name, measure.heading, *figures(value, measure.factor)),
                    *(row.against if change else "", *figures(change, measure.factor)),
                    str(row.paper.get(measure.heading, "")),
                    *(self._note(row), result.experiment if result else ""),
                ]


def _method(plan: StudyPlan) -> str:
    return (
        "Below each figure is its change against the row named, with a 95% interval from "
        f"the same resamples of people for both, and then the paper's figure ({plan.source}). "
        "An interval doesn't cover seed variance, so a change is called clear only if it "
        "also lies beyond another seed's interval, where that row ran. table.csv has every "
        "measure. Choose a recipe by a study on validation people only."
    )
