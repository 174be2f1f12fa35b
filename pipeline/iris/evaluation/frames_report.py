"""The iris report's headline: whole frames from simulated cameras."""

from biorestore.images.pixels import Pixels, resize
from biorestore.result import Status
from pipeline.iris.calibration.threshold import TARGET_FAR
from pipeline.iris.evaluation.frames import ConditionResults, FrameRates
from pipeline.iris.evaluation.matchers import IRIS_CODE, MATCHER_TITLES
from pipeline.metrics.report import Block, ImageGrid, ReportSection
from pipeline.metrics.tables import METRICS, Table

_TAR, _FRR, _FAR = "tar_at_far_0_001", "frr_at_threshold", "far_at_threshold"
_SHOWN = ("deep_defocus", "severe_defocus", "shake", "far", "dim")
_SHOWN_WIDTH = 320


def frames_verdict(frames: list[ConditionResults]) -> str:
    def clearly(metric: str, sign: int) -> list[str]:
        return [
            one.title.lower()
            for one in frames
            if min(sign * bound for bound in one.by_matcher[IRIS_CODE].gain[metric].interval) > 0
        ]

    def listed(titles: list[str]) -> str:
        return f"these: {'; '.join(titles)}" if titles else "none"

    return (
        f"Restoring whole frames clearly raises the TAR in {len(clearly(_TAR, 1))} of "
        f"{len(frames)} simulated conditions, and clearly lowers it in "
        f"{listed(clearly(_TAR, -1))}. It clearly raises the false accepts at the fixed threshold "
        f"in {listed(clearly(_FAR, 1))}."
    )


def frames_summary(frames: list[ConditionResults]) -> Table:
    header = [f"TAR at FAR {TARGET_FAR}, %", "Input", "Restored", "Change", "Rescued", "Lost"]
    rows = [
        [one.title, *_tar_cells(rates), str(rates.rescued), str(rates.lost), _change(rates, _FAR)]
        for one in frames
        for rates in [one.by_matcher[IRIS_CODE]]
    ]
    return Table([*header, "False accepts, %"], rows)


def frames_sections(frames: list[ConditionResults]) -> list[ReportSection]:
    blocks: list[Block] = [
        "Each clean frame is passed through a simulated camera, with blurs of a family that "
        "training doesn't use, and then through the code of `biorestore restore`. It is compared "
        "with every other clean frame, and a refused frame matches none. False rejects and false "
        "accepts are shares of comparisons, at the threshold set on clean validation images. A "
        "probe is rescued if it matches at least half of its eye's images only after restoring, "
        "and lost if it does so only before."
    ]
    for matcher in frames[0].by_matcher:
        blocks += [f"The next table is for {MATCHER_TITLES[matcher]}.", _table(frames, matcher)]
    shown = [one for one in frames if one.name in _SHOWN]
    rows = {
        label: [_thumbnail(one.example[place], one.example[-1]) for one in shown]
        for place, label in enumerate(("Degraded", "Restored", "Clean"))
    }
    examples: list[Block] = [
        "The first probe by key, in five conditions. A refused frame is shown black.",
        ImageGrid(rows, [one.title for one in shown]),
    ]
    return [
        ReportSection("Whole frames", blocks),
        ReportSection("Frames before and after", examples),
    ]


def _table(frames: list[ConditionResults], matcher: str) -> Table:
    header = ["Condition", "TAR before, %", "TAR after, %", "Change", "False rejects, %"]
    header += ["False accepts, %", "Rescued", "Lost", "Refused", "Unchanged"]
    rows = []
    for condition in frames:
        rates = condition.by_matcher[matcher]
        errors = _change(rates, _FRR), _change(rates, _FAR)
        statuses = (condition.statuses[status] for status in (Status.REFUSED, Status.UNCHANGED))
        counts = map(str, (rates.rescued, rates.lost, *statuses))
        rows.append([condition.title, *_tar_cells(rates), *errors, *counts])
    return Table(header, rows)


def _tar_cells(rates: FrameRates) -> list[str]:
    change = METRICS[_TAR].text(rates.gain[_TAR], signed=True)
    return [_value(rates, _TAR, False), _value(rates, _TAR, True), change]


def _change(rates: FrameRates, metric: str) -> str:
    return f"{_value(rates, metric, False)} to {_value(rates, metric, True)}"


def _value(rates: FrameRates, metric: str, restored: bool) -> str:
    style, estimate = METRICS[metric], (rates.restored if restored else rates.degraded)[metric]
    return f"{style.factor * estimate.value:.{style.decimals}f}"


def _thumbnail(image: Pixels, clean: Pixels) -> Pixels:
    height, width = clean.shape
    return resize(image, _SHOWN_WIDTH, round(_SHOWN_WIDTH * height / width))
