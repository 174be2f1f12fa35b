"""What the iris report says."""

from pipeline.data.images import Pixels
from pipeline.evaluation.report import (
    Block,
    Gallery,
    Report,
    Section,
    Table,
    data_section,
    verdict_on,
)
from pipeline.evaluation.verification import far_support
from pipeline.iris.audit import FALSE_ALARMS, Check, failures
from pipeline.iris.charts import det_and_severity, score_distributions
from pipeline.iris.findings import SEVERITIES, Findings, Recognition
from pipeline.iris.matcher import CLEAR
from pipeline.iris.panel import CODE, TITLES
from pipeline.iris.params import IrisEvaluate
from pipeline.iris.threshold import FAR
from pipeline.iris.trials import ARMS, Trials

# A metric's heading, its decimals and its factor.
_COLUMNS = {
    "eer": ("EER, %", 2, 100),
    "auc": ("AUC", 4, 1),
    "tar_at_far_0_001": ("TAR at FAR 0.001, %", 1, 100),
    "tar_at_far_0_01": ("TAR at FAR 0.01, %", 1, 100),
    "tar_at_far_0_1": ("TAR at FAR 0.1, %", 1, 100),
    "d_prime": ("d'", 2, 1),
    "tar_at_threshold": ("True accepts, %", 1, 100),
    "far_at_threshold": ("False accepts, %", 3, 100),
    "psnr": ("PSNR, dB", 2, 1),
    "ssim": ("SSIM", 3, 1),
    "lpips": ("LPIPS", 3, 1),
}


def build_report(
    findings: Findings,
    checks: list[Check],
    recalled: dict[str, float],
    trials: Trials,
    params: IrisEvaluate,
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
        *_recognition(CODE, main),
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
        f"is set for a FAR of {FAR} on the validation people, with a margin if they are few.",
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
        f"TAR at FAR {FAR} changes by {gain.text('+.1f', 100, ' points')}. "
        f"{far_support(len(eyes), FAR)} {_audit_verdict(checks)}",
        summary=_table(main, "eer", "tar_at_far_0_001", "psnr"),
        sections=[
            Section("Recognition", recognition),
            Section(
                "Before and after",
                [
                    "Probes at even steps from mild to the worst blur. A restored image holds "
                    "synthesised detail: it is for matching, never for enrolment.",
                    Gallery({arm.title(): pictures[arm] for arm in (*ARMS[1:], "clean")}, captions),
                ],
            ),
            Section("Errors, and where they fall", by_severity),
            Section("At a fixed threshold", fixed),
            Section("Audit: does it invent identities?", _audit_blocks(checks, recalled)),
            Section("Image fidelity", fidelity),
            data_section(manifest),
        ],
        sample_data=manifest.is_sample,
    )


def _recognition(matcher: str, found: Recognition) -> list[Block]:
    share = found.won_back
    won = f", restoration wins back {share.text('.0f', 100, '%')} of the lost TAR" if share else ""
    rates = "tar_at_far_0_001", "tar_at_far_0_01", "tar_at_far_0_1"
    return [f"By {TITLES[matcher]}{won}:", _table(found, "eer", *rates, "auc", "d_prime")]


def _audit_verdict(checks: list[Check]) -> str:
    failed = failures(checks)
    return f"It fails the audit, with {failed}." if failed else "It passes the audit."


def _audit_blocks(checks: list[Check], recalled: dict[str, float]) -> list[Block]:
    rows = [
        [
            check.title.capitalize(),
            *(check.rates[arm].text(".2f", 100) for arm in ARMS),
            check.rise.text("+.2f", 100),
            "Fails" if check.fails else "Passes",
        ]
        for check in checks
    ]
    failing = [index for index, check in enumerate(checks) if check.fails]
    samples = " and ".join(f"{share:.1%} by {TITLES[name]}" for name, share in recalled.items())
    return [
        Table(["Share, %", *map(str.title, ARMS), "Change", "Result"], rows, failing=failing),
        "A check fails if its change lies above zero by its interval, and the restored rate lies "
        "above the clean one's interval. One more stolen iris is enough to fail.",
        "False accepts are at the fixed threshold. Each probe is searched for among the base "
        f"data's training eyes, at a threshold at which {FALSE_ALARMS:.0%} of clean validation "
        f"images are found there by chance. A stolen iris lies within {CLEAR} of one that its "
        "owner's clean images don't match. A featureless iris has one grey in place of its "
        "pattern, and is then degraded; its clean rate is that of different eyes with patterns.",
        *([f"Of the prior's own samples, that search finds {samples}."] if samples else []),
    ]


def _table(found: Recognition, *wanted: str) -> Table:
    names = [name for name in wanted if name in found.gains]
    lines = {arm.title(): found.metrics[arm] for arm in ARMS} | {"Change": found.gains}
    rows = []
    for label, metrics in lines.items():
        sign = "+" if label == "Change" else ""
        cells = [
            metrics[name].text(f"{sign}.{_COLUMNS[name][1]}f", _COLUMNS[name][2])
            if name in metrics
            else ""
            for name in names
        ]
        if any(cells):
            rows.append([label, *cells])
    return Table(["Probes", *(_COLUMNS[name][0] for name in names)], rows)


def _severity_table(findings: Findings) -> Table:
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
            *(group.tar[arm].text(".1f", 100) for arm in ARMS[1:]),
            (group.tar["restored"] - group.tar["degraded"]).text("+.1f", 100),
            *(f"{group.psnr[arm]:.2f}" for arm in ARMS[1:]),
        ]
        for group in findings.severities
    ]
    return Table(header, rows)
