"""A trial's outputs: the page, probes.csv, and the summary as text or JSON."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from biorestore import atomic
from biorestore.model_info import ModelInfo
from biorestore.result import Status
from pipeline.core.errors import UserError
from pipeline.core.folders import open_file
from pipeline.core.progress import count_of
from pipeline.data.manifest import ManifestRow
from pipeline.iris.calibration.threshold import TARGET_FAR
from pipeline.metrics.report import EXAMPLES_PER_REASON, Block, ImageGrid, Report, ReportSection
from pipeline.metrics.tables import Table
from pipeline.metrics.verification import far_support
from pipeline.tools.restore.outputs import path_as_text
from pipeline.tools.trial import rates
from pipeline.tools.trial.matchers import count_subjects
from pipeline.tools.trial.rates import Rate
from pipeline.tools.trial.run import Trial
from pipeline.tools.trial.templates import Probe

PAGE, PROBES = "index.html", "probes.csv"
# With a column named `file`, the readers would take this table for labels.
_COLUMNS = (
    *("probe", "person", "eye", "outcome", "status", "reason"),
    *("score_before", "score_after", "false_accepts_before", "false_accepts_after"),
)
# A pattern near the start of each output, by which an earlier trial's file is told from any other.
_SIGNATURES = {
    PAGE: "<title>(Iris|Face) trial · biorestore</title>",
    PROBES: ",".join(_COLUMNS),
    "summary.txt": "^(Iris|Face) trial: ",
}
_CONDITIONS = {
    rates.BEFORE: "Before",
    rates.AFTER: "After restoring",
    rates.RETRY: "Restoring only what failed",
}
_GRID_WIDTH = 6
# Each outcome's heading, and the most probes to show.
_SHOWN = {
    rates.RESCUED: ("Rescued", 12),
    rates.LOST: ("Lost", 12),
    rates.REJECTED: ("Rejected before and after", 6),
    rates.ACCEPTED: ("Accepted before and after", 6),
    rates.IMPOSTOR_ONLY: ("Impostors only", 6),
}


def check_destination(folder: Path, *inputs: Path) -> None:
    """Refuses, before any work, a folder that can't be written or where a file would be lost."""
    if folder.resolve() in [path.resolve() for path in inputs]:
        raise UserError(f"{folder} holds inputs: name another folder for the outputs.")
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"{nearest} isn't a folder that you can write to: name another.")
    for name, signature in _SIGNATURES.items():
        if os.path.lexists(folder / name) and not _begins_with(folder / name, signature):
            raise UserError(f"{folder / name} wasn't written by a trial: name another folder.")


def write_report(trial: Trial, model: ModelInfo, folder: Path) -> None:
    rows = list(_probe_rows(trial))
    results: list[Block] = [_rate_table(trial), *_findings(trial)]
    subject = trial.modality.subject
    results.append(
        f"A probe is accepted when at least half of its comparisons with its own {subject}'s "
        "gallery images match, and a refusal is a rejection. False accepts are counted over "
        f"comparisons with every other {subject}. Brackets hold 95% intervals."
    )
    sections = [ReportSection("Results", results), *_pictures(trial, rows), _data(trial)]
    subtitle = f"{model.name}, judged by {trial.matcher}. {model.warning}".strip()
    title, verdict = f"{trial.modality.name.title()} trial", trial.rates.verdict
    report = Report(title, subtitle, verdict, _rate_table(trial), sections, trial.sample_data)
    try:
        atomic.write(folder / PROBES, _as_csv(rows, trial.probes_left_out))
        report.write(folder)
    except OSError as error:
        raise UserError(f"Can't write to {folder} ({error.strerror}): fix that.") from None


def as_text(trial: Trial, folder: Path) -> str:
    left_out = [
        f"Left out of the {side}: {count} ({reason})"
        for side, rows in _left_out(trial).items()
        for reason, count in Counter(row.reason for row in rows).most_common()
    ]
    lines = [_counts(trial), *left_out, "", _rate_table(trial).as_text(), "", *_findings(trial)]
    return "\n".join([*lines, "", trial.rates.verdict, f"Report: {folder / PAGE}"])


def as_dict(trial: Trial, model: ModelInfo, folder: Path) -> dict[str, Any]:
    def by_condition(measured: Mapping[str, Rate]) -> dict[str, Any] | None:
        return {
            name: {
                "rate": round(rate.value, 8),
                "interval": [round(limit, 8) for limit in rate.interval],
                "errors": rate.errors,
                "attempts": rate.attempts,
            }
            for name, rate in measured.items()
        } or None

    return {
        "verdict": trial.rates.verdict,
        "rescued": trial.rates.rescued,
        "lost": trial.rates.lost,
        "false_rejects": by_condition(trial.rates.false_rejects),
        "false_accepts": by_condition(trial.rates.false_accepts),
        "threshold": trial.threshold.value,
        "threshold_source": trial.threshold.source,
        "scores": "distances" if trial.threshold.sign > 0 else "similarities",
        "matcher": trial.matcher,
        "model": model.name,
        "gallery_images": len(trial.protocol.gallery),
        f"gallery_{trial.modality.subjects}": count_subjects(trial.protocol.gallery),
        "probes": len(trial.probes),
        "impostor_only": trial.rates.outcomes.count(rates.IMPOSTOR_ONLY),
        "statuses": _statuses(trial),
        "left_out": {
            side: [{"file": row.source, "reason": row.reason} for row in rows]
            for side, rows in _left_out(trial).items()
        },
        "notes": [note for note in (model.warning, *_notes(trial)) if note],
        "report": str(folder / PAGE),
    }


def _begins_with(path: Path, signature: str) -> bool:
    with suppress(OSError), open_file(path) as file:
        return bool(re.search(signature.encode(), file.read(300)))
    return False


def _rate_table(trial: Trial) -> Table:
    def cell(rate: Rate | None, decimals: int) -> str:
        if not rate:
            return "not measured"
        value, low, high = (f"{100 * x:.{decimals}f}" for x in (rate.value, *rate.interval))
        return f"{value} ({low} to {high}), {rate.errors:,} of {rate.attempts:,}"

    rejects, accepts = trial.rates.false_rejects, trial.rates.false_accepts
    rows = [
        [title, cell(rejects.get(name), 1), cell(accepts.get(name), 3)]
        for name, title in _CONDITIONS.items()
    ]
    return Table(["Probes", "False rejects, %", "False accepts, %"], rows)


def _findings(trial: Trial) -> list[str]:
    added = count_of(trial.rates.added_false_accepts, "false accept")
    return [
        f"Rescued: {trial.rates.rescued}. Lost: {trial.rates.lost}. Restoring only what failed "
        f"loses none, and its second try adds {added}.",
        f"Threshold: {trial.threshold}.",
        *_notes(trial),
    ]


def _notes(trial: Trial) -> Iterator[str]:
    """What limits the figures."""
    subject, subjects = trial.modality.subject, trial.modality.subjects
    fewest = min(count_subjects(trial.protocol.probes), count_subjects(trial.protocol.gallery))
    if fewest > 1:
        yield far_support(fewest, TARGET_FAR, subjects)
    else:
        yield f"The probes or the gallery show one {subject}, which says little about any other."
    if count := trial.rates.outcomes.count(rates.IMPOSTOR_ONLY):
        yield (
            f"False rejects leave out {count_of(count, 'probe')} whose {subject} has no other "
            "image in the gallery."
        )
    if trial.aliases:
        first, second = trial.aliases[0]
        yield (
            f"The gallery seems to hold one eye under two names, in {first.source!r} and "
            f"{second.source!r}. Its matches count as false accepts until you correct the labels."
        )


def _statuses(trial: Trial) -> dict[str, int]:
    counts = Counter(probe.status for probe in trial.probes)
    return {status: counts[status] for status in Status}


def _counts(trial: Trial) -> str:
    gallery, modality = trial.protocol.gallery, trial.modality
    count = count_subjects(gallery)
    statuses = ", ".join(f"{count} {status}" for status, count in _statuses(trial).items())
    return (
        f"{count_of(len(trial.probes), 'probe')} ({statuses}) against "
        f"{count_of(len(gallery), 'gallery image')} of "
        f"{count:,} {modality.subject if count == 1 else modality.subjects}."
    )


def _left_out(trial: Trial) -> dict[str, Sequence[ManifestRow]]:
    return {"gallery": trial.gallery_left_out, "probes": trial.probes_left_out}


def _data(trial: Trial) -> ReportSection:
    reasons = []
    for side, rows in _left_out(trial).items():
        for reason, count in Counter(row.reason for row in rows).most_common():
            examples = [row.source for row in rows if row.reason == reason][:EXAMPLES_PER_REASON]
            reasons.append([reason, side, f"{count:,}", ", ".join(examples)])
    table = Table(["Left out because", "From", "Files", "Examples"], reasons, numeric=False)
    text = f"{_counts(trial)} {PROBES} has a row for each probe."
    return ReportSection("Data", [text, table] if reasons else [text])


def _probe_rows(trial: Trial) -> Iterator[dict[str, str]]:
    genuine, impostor, sign = trial.protocol.genuine, trial.protocol.impostor, trial.threshold.sign
    for index, (probe, outcome) in enumerate(zip(trial.probes, trial.rates.outcomes, strict=True)):
        row = _labels(probe.row) | {"outcome": outcome, "status": probe.status}
        row["reason"] = probe.reason
        for name, scores in ((rates.BEFORE, trial.before), (rates.AFTER, trial.after)):
            # The median that decides: at least half of the comparisons are this good. NaN is last.
            ranked = sign * np.sort(sign * scores[index, genuine[index]])
            median = ranked[(len(ranked) - 1) // 2] if len(ranked) else np.nan
            row[f"score_{name}"] = "" if np.isnan(median) else f"{median:.7g}"
            false_accepts = trial.threshold.accepts(scores[index, impostor[index]])
            row[f"false_accepts_{name}"] = str(false_accepts.sum())
        yield row


def _labels(row: ManifestRow) -> dict[str, str]:
    return {"probe": row.source, "person": row.person, "eye": row.eye}


def _as_csv(rows: list[dict[str, str]], left_out: Sequence[ManifestRow]) -> bytes:
    unused = [_labels(row) | {"outcome": "left out", "reason": row.reason} for row in left_out]
    table = csv.DictWriter(text := io.StringIO(), _COLUMNS)
    table.writeheader()
    for row in sorted(rows + unused, key=lambda row: row["probe"]):
        # An apostrophe keeps a spreadsheet from taking a name for a formula.
        person = name if not (name := row["person"]) or name[0].isalnum() else f"'{name}"
        table.writerow(row | {"probe": path_as_text(row["probe"]), "person": person})
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def _pictures(trial: Trial, rows: list[dict[str, str]]) -> Iterator[ReportSection]:
    for outcome, (title, limit) in _SHOWN.items():
        indices = [index for index, row in enumerate(rows) if row["outcome"] == outcome]
        if not indices:
            continue
        count = min(limit, len(indices))
        shown = [indices[n * len(indices) // count] for n in range(count)]
        blocks: list[Block] = []
        if count < len(indices):
            blocks.append(f"These {count} are evenly spaced in order of name.")
        for start in range(0, count, _GRID_WIDTH):
            probes = [trial.probes[index] for index in shown[start : start + _GRID_WIDTH]]
            blocks.append(_grid(probes, start + 1))
        cells = [
            [
                str(number),
                row["probe"],
                *(row[f"score_{name}"] or "none" for name in (rates.BEFORE, rates.AFTER)),
                ": ".join(filter(None, (row["status"], row["reason"]))),
            ]
            for number, row in enumerate((rows[index] for index in shown), 1)
        ]
        header = ["", "Probe", "Score before", "Score after", "Status"]
        blocks.append(Table(header, cells, numeric=False))
        yield ReportSection(f"{title}: {count_of(len(indices), 'probe')}", blocks)


def _grid(probes: list[Probe], first_number: int) -> ImageGrid:
    """White images fill a short row, so that every row's images have one size."""
    captions = [f"{number}: {probe.status}" for number, probe in enumerate(probes, first_number)]
    pairs = [np.load(probe.thumbnails) for probe in probes]
    filled = pairs + [np.full_like(pairs[0], 255)] * (_GRID_WIDTH - len(pairs))
    return ImageGrid({"Before": [p[0] for p in filled], "After": [p[1] for p in filled]}, captions)
