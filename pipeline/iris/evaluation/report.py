"""The text and tables of the iris report."""

from biorestore.iris.matchers.iris_code import CERTAIN_MATCH
from pipeline.iris.calibration.threshold import TARGET_FAR
from pipeline.iris.datasets.frames import has_frames
from pipeline.iris.evaluation.audit import FALSE_ALARM_RATE, AuditCheck, audit_failures
from pipeline.iris.evaluation.charts import det_and_severity, score_distributions
from pipeline.iris.evaluation.frames import ConditionResults
from pipeline.iris.evaluation.frames_report import frames_sections, frames_summary, frames_verdict
from pipeline.iris.evaluation.matchers import IRIS_CODE, MATCHER_TITLES
from pipeline.iris.evaluation.recognition import SEVERITIES, MatcherResults, RecognitionResults
from pipeline.iris.evaluation.trials import CONDITIONS, Trials
from pipeline.iris.params import IrisEvaluateParams
from pipeline.metrics.report import (
    Block,
    ImageGrid,
    Report,
    ReportSection,
    data_section,
    lpips_note,
    verdict_on,
)
from pipeline.metrics.tables import MetricRow, Table, metric_table
from pipeline.metrics.verification import FAR_TARGETS, far_support

_NO_FRAMES = (
    "The prepared data is from version 0.1.0, so crops stand in for its whole frames: run "
    "`dvc repro --force iris_crop`. "
)


def build_report(
    frames: list[ConditionResults],
    results: RecognitionResults,
    checks: list[AuditCheck],
    prior_hit_rates: dict[str, float],
    trials: Trials,
    params: IrisEvaluateParams,
    examples: ImageGrid,
) -> Report:
    rows, manifest = trials.crops.rows, trials.crops.manifest
    people, eyes = {row.person for row in rows}, {(row.person, row.eye) for row in rows}
    gain = results.main.gains["tar_at_far_0_001"]
    failures = audit_failures(checks)
    caveat = "" if has_frames(trials.crops) else _NO_FRAMES
    return Report(
        title="Iris restoration",
        subtitle=f"{manifest.label}, {len(people)} {params.split} "
        f"{'person' if len(people) == 1 else 'people'}, "
        f"{min(params.frames, len(rows))} frames in each simulated condition",
        verdict=f"{caveat}{frames_verdict(frames)} "
        f"On crops with the {params.degradation} degradation, "
        f"restored irises are {verdict_on(gain)} degraded ones: "
        f"the TAR at FAR {TARGET_FAR} changes by {gain.text('+.1f', 100, ' points')}. "
        f"{far_support(len(eyes), TARGET_FAR)} The model "
        + (f"fails the audit, with {failures}." if failures else "passes the audit."),
        summary=frames_summary(frames),
        sections=[
            *frames_sections(frames),
            _recognition_section(results, trials, params.resamples),
            _examples_section(examples),
            _severity_section(results),
            _threshold_section(results),
            _audit_section(checks, prior_hit_rates),
            _image_quality_section(results, min(params.lpips_images, len(rows))),
            data_section(manifest),
        ],
        sample_data=manifest.is_sample,
    )


def _recognition_section(
    results: RecognitionResults, trials: Trials, resamples: int
) -> ReportSection:
    unsegmented = ", ".join(f"{count} {name}" for name, count in results.unsegmented.items())
    screened = len(trials.left_out(include_screened=True)) - len(trials.left_out())
    blocks = [
        *_matcher_blocks(IRIS_CODE, results.main),
        "Each probe is compared with every clean image except its own source. That gives "
        f"{results.genuine_trials:,} genuine and {results.impostor_trials:,} impostor trials. "
        f"Brackets hold 95% intervals from {resamples:,} bootstrap resamples of people, and the "
        "interval of the change is paired.",
        "Each probe is segmented anew, and a probe that can't be segmented counts as a false "
        f"reject ({unsegmented}). If the captures that screening left out ({screened}) count as "
        f"false rejects too, the clean EER is {results.unscreened_eer.text('.2f', 100, '%')}.",
    ]
    for name, matcher_results in results.others.items():
        blocks += _matcher_blocks(name, matcher_results)
    return ReportSection("The paper's protocol: degraded crops", blocks)


def _matcher_blocks(matcher: str, results: MatcherResults) -> list[Block]:
    text = f"The next table is for {MATCHER_TITLES[matcher]}."
    if share := results.recovered_share:
        text += (
            f" Restoration recovers {share.text('.0f', 100, '%')} of the TAR that degradation "
            f"lost at FAR {TARGET_FAR}."
        )
    return [text, _table(results, "eer", *FAR_TARGETS, "auc", "d_prime")]


def _examples_section(examples: ImageGrid) -> ReportSection:
    text = (
        "These probes range from the lower quartile of blur to the worst. A restored image holds "
        "synthesised detail, so use it for matching and never for enrolment."
    )
    return ReportSection("Crops before and after", [text, examples])


def _severity_section(results: RecognitionResults) -> ReportSection:
    header = ["Blur", "TAR degraded, %", "TAR restored, %", "Change"]
    header += ["PSNR degraded, dB", "PSNR restored, dB"]
    rows = [
        [
            group.name.title(),
            *(group.tar[condition].text(".1f", 100) for condition in CONDITIONS[1:]),
            (group.tar["restored"] - group.tar["degraded"]).text("+.1f", 100),
            *(f"{group.psnr[condition]:.2f}" for condition in CONDITIONS[1:]),
        ]
        for group in results.severities
    ]
    mild, severe = SEVERITIES["moderate"]
    text = (
        "Blur is the standard deviation of the combined kernel, in pixels of a 256 px crop. It is "
        f"mild below {mild} and severe above {severe}. A condition with no errors has no curve in "
        "the DET plot."
    )
    return ReportSection(
        "Error rates and blur", [det_and_severity(results), Table(header, rows), text]
    )


def _threshold_section(results: RecognitionResults) -> ReportSection:
    text = (
        "A site sets its threshold once, on clean images. Here the iris code's threshold is "
        f"{results.main.threshold:.4f}. It was set for a FAR of {TARGET_FAR} on the validation "
        "people, with a safety margin if they are few."
    )
    table = _table(results.main, "tar_at_threshold", "far_at_threshold")
    return ReportSection("At a fixed threshold", [text, table, score_distributions(results)])


def _audit_section(checks: list[AuditCheck], prior_hit_rates: dict[str, float]) -> ReportSection:
    rows = [
        [
            check.title.capitalize(),
            *(check.rates[condition].text(".2f", 100) for condition in CONDITIONS),
            check.rise.text("+.2f", 100),
            "Fails" if check.fails else "Passes",
        ]
        for check in checks
    ]
    failing = [index for index, check in enumerate(checks) if check.fails]
    blocks: list[Block] = [
        Table(["Share, %", *map(str.title, CONDITIONS), "Change", "Result"], rows, failing=failing),
        "Any rise in identity leakage fails the audit. Each other check fails if the interval of "
        "its change lies above zero and its restored rate lies above the clean rate's interval.",
        "False accepts are counted at the fixed threshold. Matches with training people come from "
        "a search of the base data's training eyes, at a threshold at which "
        f"{FALSE_ALARM_RATE:.0%} of the clean validation images get a hit by chance. Identity "
        f"leakage is a probe within a distance of {CERTAIN_MATCH} of a training eye that the "
        "clean images of its own eye don't match.",
        "A featureless iris has its texture replaced by one grey level, and is then degraded. Its "
        "clean rate is the false accept rate of ordinary clean irises.",
    ]
    if prior_hit_rates:
        shares = " and ".join(
            f"{share:.1%} by {MATCHER_TITLES[name]}" for name, share in prior_hit_rates.items()
        )
        blocks.append(f"The share of the prior's own samples that get a hit is {shares}.")
    return ReportSection("Audit: does the model invent identities?", blocks)


def _image_quality_section(results: RecognitionResults, lpips_images: int) -> ReportSection:
    text = (
        "Each probe is compared with its clean crop. PSNR doesn't predict recognition, and is "
        "capped at 58.9 dB for an untouched image." + lpips_note(lpips_images)
    )
    return ReportSection("Image quality", [_table(results.main, "psnr", "ssim", "lpips"), text])


def _table(results: MatcherResults, *metrics: str) -> Table:
    rows = [MetricRow(condition.title(), results.metrics[condition]) for condition in CONDITIONS]
    return metric_table("Probes", [*rows, MetricRow("Change", results.gains, signed=True)], metrics)
