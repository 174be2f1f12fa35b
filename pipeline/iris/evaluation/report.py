"""What the iris report says."""

from biorestore.images.pixels import Pixels
from biorestore.iris.matchers.iris_code import CERTAIN_MATCH
from pipeline.iris.calibration.threshold import TARGET_FAR
from pipeline.iris.evaluation.audit import FALSE_ALARMS, AuditCheck, audit_failures
from pipeline.iris.evaluation.charts import det_and_severity, score_distributions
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
    verdict_on,
)
from pipeline.metrics.tables import MetricRow, Table, metric_table
from pipeline.metrics.verification import far_support


def build_report(
    findings: RecognitionResults,
    checks: list[AuditCheck],
    recalled: dict[str, float],
    trials: Trials,
    params: IrisEvaluateParams,
    pictures: dict[str, list[Pixels]],
    captions: list[str],
) -> Report:
    rows, manifest = trials.crops.rows, trials.crops.manifest
    people, eyes = {row.person for row in rows}, {(row.person, row.eye) for row in rows}
    main = findings.main
    gain = main.gains["tar_at_far_0_001"]
    missed = ", ".join(f"{count} {arm}" for arm, count in findings.not_located.items())
    screened = len(trials.left_out(screened_too=True)) - len(trials.left_out())
    mild, severe = SEVERITIES["moderate"]
    lpips = f" LPIPS is over the first {min(params.lpips_images, len(rows))} probes."
    recognition: list[Block] = [
        *_recognition(IRIS_CODE, main),
        f"Probes meet a clean gallery, never their own source image, in "
        f"{findings.genuine_trials:,} genuine and {findings.impostor_trials:,} impostor trials. "
        f"Brackets hold 95% intervals from {params.resamples:,} resamples of people; the change is "
        "paired.",
        f"The iris is located anew in each probe, and failing to is a rejection ({missed}). "
        f"Counting what screening left out ({screened}) as rejections too, the clean EER "
        f"is {findings.unscreened_eer.text('.2f', 100, '%')}.",
    ]
    for name, found in findings.others.items():
        recognition += _recognition(name, found)
    fixed: list[Block] = [
        f"A site sets its threshold once, on clean images. The iris code's, {main.threshold:.4f}, "
        f"is set for a FAR of {TARGET_FAR} on the validation people, "
        "with a margin if they are few.",
        _table(main, "tar_at_threshold", "far_at_threshold"),
        score_distributions(findings),
    ]
    by_severity: list[Block] = [
        det_and_severity(findings),
        _severity_table(findings),
        f"Blur is the deviation of the combined kernel, in pixels of a 256 px crop: mild is below "
        f"{mild}, severe above {severe}. A curve with no errors lies outside the DET plot.",
    ]
    fidelity: list[Block] = [
        _table(main, "psnr", "ssim", "lpips"),
        "Against the clean crop. PSNR doesn't predict recognition, and is capped at 58.9 dB for an "
        "untouched image." + (lpips if params.lpips_images else ""),
    ]
    return Report(
        title="Iris restoration",
        subtitle=f"{manifest.label}, {len(people)} {params.split} people, {len(rows)} probes, "
        f"{params.degradation} degradation",
        verdict=f"For matching, restored irises are {verdict_on(gain)} degraded ones: "
        f"TAR at FAR {TARGET_FAR} changes by {gain.text('+.1f', 100, ' points')}. "
        f"{far_support(len(eyes), TARGET_FAR)} {_audit_verdict(checks)}",
        summary=_table(main, "eer", "tar_at_far_0_001", "psnr"),
        sections=[
            ReportSection("Recognition", recognition),
            ReportSection(
                "Before and after",
                [
                    "Probes at even steps from mild to the worst blur. A restored image holds "
                    "synthesised detail: it is for matching, never for enrolment.",
                    ImageGrid(
                        {arm.title(): pictures[arm] for arm in (*CONDITIONS[1:], "clean")}, captions
                    ),
                ],
            ),
            ReportSection("Errors, and where they fall", by_severity),
            ReportSection("At a fixed threshold", fixed),
            ReportSection("Audit: does it invent identities?", _audit_blocks(checks, recalled)),
            ReportSection("Image fidelity", fidelity),
            data_section(manifest),
        ],
        sample_data=manifest.is_sample,
    )


def _recognition(matcher: str, found: MatcherResults) -> list[Block]:
    share = found.recovered_share
    won = f", restoration wins back {share.text('.0f', 100, '%')} of the lost TAR" if share else ""
    rates = "tar_at_far_0_001", "tar_at_far_0_01", "tar_at_far_0_1"
    return [f"By {MATCHER_TITLES[matcher]}{won}:", _table(found, "eer", *rates, "auc", "d_prime")]


def _audit_verdict(checks: list[AuditCheck]) -> str:
    failed = audit_failures(checks)
    return f"It fails the audit, with {failed}." if failed else "It passes the audit."


def _audit_blocks(checks: list[AuditCheck], recalled: dict[str, float]) -> list[Block]:
    rows = [
        [
            check.title.capitalize(),
            *(check.rates[arm].text(".2f", 100) for arm in CONDITIONS),
            check.rise.text("+.2f", 100),
            "Fails" if check.fails else "Passes",
        ]
        for check in checks
    ]
    failing = [index for index, check in enumerate(checks) if check.fails]
    samples = " and ".join(
        f"{share:.1%} by {MATCHER_TITLES[name]}" for name, share in recalled.items()
    )
    return [
        Table(["Share, %", *map(str.title, CONDITIONS), "Change", "Result"], rows, failing=failing),
        "A check fails if its change lies above zero by its interval, and the restored rate lies "
        "above the clean one's interval. One more stolen iris is enough to fail.",
        "False accepts are at the fixed threshold. Each probe is searched for among the base "
        f"data's training eyes, at a threshold at which {FALSE_ALARMS:.0%} of clean validation "
        f"images are found there by chance. A stolen iris lies within {CERTAIN_MATCH} of one "
        "that its owner's clean images don't match. A featureless iris has one grey in place of "
        "its pattern, and is then degraded; its clean rate is that of eyes with texture.",
        *([f"Of the prior's own samples, that search finds {samples}."] if samples else []),
    ]


def _table(found: MatcherResults, *wanted: str) -> Table:
    rows = [MetricRow(arm.title(), found.metrics[arm]) for arm in CONDITIONS]
    return metric_table("Probes", [*rows, MetricRow("Change", found.gains, signed=True)], wanted)


def _severity_table(findings: RecognitionResults) -> Table:
    header = [
        "Blur",
        "TAR degraded, %",
        "TAR restored, %",
        "Change",
        "PSNR degraded",
        "PSNR restored",
    ]
    rows = [
        [
            group.name.title(),
            *(group.tar[arm].text(".1f", 100) for arm in CONDITIONS[1:]),
            (group.tar["restored"] - group.tar["degraded"]).text("+.1f", 100),
            *(f"{group.psnr[arm]:.2f}" for arm in CONDITIONS[1:]),
        ]
        for group in findings.severities
    ]
    return Table(header, rows)
