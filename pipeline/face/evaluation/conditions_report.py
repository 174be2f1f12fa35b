"""The face report's headline: camera conditions, identity and skin tone."""

from pipeline.face.evaluation.conditions import (
    BICUBIC,
    METHODS,
    MIN_PEOPLE_IN_GROUP,
    SAM3D,
    CameraResults,
)
from pipeline.face.evaluation.identity import Gallery
from pipeline.metrics.bootstrap import Estimate
from pipeline.metrics.report import Block, ImageGrid, ReportSection
from pipeline.metrics.tables import METRICS, MetricRow, Table, metric_table

_NOT_MEASURED = (
    "Identity wasn't measured, and PSNR doesn't predict it: name a recogniser in "
    "face_evaluate.recognizer or face_evaluate.matcher."
)
_IDENTITY = ["rank_1", "failed", "distance", "mutual_distance", "training_distance"]


def summary_table(results: CameraResults) -> Table:
    header = ["Input", "PSNR over bicubic, dB", "Worse, %", "Refused, %"]
    rows = []
    for one in results.conditions:
        row = [one.condition.title, METRICS["psnr"].text(one.gain["psnr"], signed=True)]
        row += [f"{100 * one.rates[name].value:.1f}" for name in ("worse", "refused")]
        if results.sharp:
            row.append(
                " to ".join(f"{100 * one.by_method[m]['rank_1'].value:.1f}" for m in METHODS)
            )
        rows.append(row)
    return Table([*header, "Rank-1, %"] if results.sharp else header, rows)


def verdict(results: CameraResults) -> str:
    sentences = [_compared(results, "psnr", "PSNR")]
    sentences.append(
        _compared(results, "rank_1", "rank-1 identification") if results.sharp else _NOT_MEASURED
    )
    return " ".join(sentences)


def sections(
    results: CameraResults, recognizer: str, gallery: Gallery | None, detects: bool
) -> list[ReportSection]:
    method = (
        "The cameras are simulated, with a lens that training doesn't use. Each face goes through "
        "the code of `biorestore restore face"
        + ("`. " if detects else " --aligned`, so no face has to be found. ")
        + "A face that isn't restored gains nothing. Results are compared at 128 px."
    )
    pictures: list[Block] = ["These are the first faces of the split, not a selection."]
    for one in results.conditions:
        pictures += [f"{one.condition.title}:", ImageGrid(one.examples)]
    return [
        ReportSection("Faces from cameras", [summary_table(results), method]),
        ReportSection(
            "Identity", _identity(results, recognizer, gallery) if gallery else [_NOT_MEASURED]
        ),
        ReportSection("Skin tone", _skin_tone(results)),
        ReportSection("Before and after, in each condition", pictures),
    ]


def _compared(results: CameraResults, metric: str, title: str) -> str:
    intervals = {one.condition.title: one.gain[metric].interval for one in results.conditions}
    better = sum(low > 0 for low, _ in intervals.values())
    worse = [name for name, (_, high) in intervals.items() if high < 0]
    return (
        f"In {title}, restoring is clearly better than bicubic in {better} of {len(intervals)} "
        f"conditions, and clearly worse in {'; '.join(worse) or 'none'}."
    )


def _identity(results: CameraResults, recognizer: str, gallery: Gallery) -> list[Block]:
    rows = [MetricRow("Sharp originals", results.sharp)]
    for one in results.conditions:
        rows += [
            MetricRow(f"{one.condition.title}: bicubic", one.by_method[BICUBIC]),
            MetricRow("restored", one.by_method[SAM3D]),
            MetricRow("change", one.gain, signed=True),
        ]
    mate = (
        "other photographs of its person, and never with its own original"
        if gallery.has_other_photographs
        else "its own sharp original, since few people have a second photograph. That is easier "
        "than real recognition"
    )
    return [
        f"The recogniser is {recognizer}, and the gallery holds {len(gallery.rows):,} sharp faces. "
        f"A probe is matched with {mate}. Rank-1 is the share of probes that are nearer to their "
        "own person than to anyone else. An unreadable probe is a miss, and has no distance.",
        metric_table("Probes", rows, _IDENTITY),
        "The last two columns show drift. They are the distances to the nearest probe of another "
        f"person, and to the nearest of {len(gallery.training):,} training people.",
        _drift(results, "mutual_distance", "each other"),
        _drift(results, "training_distance", "training people"),
    ]


def _drift(results: CameraResults, metric: str, whom: str) -> str:
    def is_clearly_less(one: Estimate, other: Estimate) -> bool:
        return (one - other).interval[1] < 0

    drifting = [
        one.condition.title
        for one in results.conditions
        if all(
            metric in one.gain and is_clearly_less(one.by_method[SAM3D][metric], other[metric])
            for other in (one.by_method[BICUBIC], results.sharp)
        )
    ]
    if not drifting:
        return f"Restored faces don't clearly drift towards {whom} in any condition."
    return (
        f"Restored faces drift towards {whom}, further than both bicubic and sharp faces, in these "
        f"conditions: {'; '.join(drifting)}."
    )


def _skin_tone(results: CameraResults) -> list[Block]:
    rows = [MetricRow(f"{one.title}: {one.faces:,}", one.measures) for one in results.skin_tones]
    return [
        metric_table("Skin tone: faces", rows, ["clean_gain", "camera_gain", "worse", "refused"]),
        "The individual typology angle (ITA) is measured on the sharp face's cheeks, so it follows "
        "the lighting as well as the skin. Grey photographs are left out, and so is a group of "
        f"fewer than {MIN_PEOPLE_IN_GROUP} people. A face counts with its mean over conditions.",
    ]
