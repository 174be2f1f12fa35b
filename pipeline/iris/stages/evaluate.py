"""Stage `iris_evaluate`: whether restoration improves recognition, and invents no identity."""

from statistics import fmean

import numpy as np

from biorestore.images.pixels import tile, to_png
from biorestore.iris.quality import QualityLimits
from biorestore.iris.restoration import CropNetwork
from biorestore.result import Status
from pipeline.core import paths
from pipeline.core.stage import Stage
from pipeline.data.shards import Shards
from pipeline.iris.cameras import BLURRED_CONDITIONS
from pipeline.iris.degradation import DegradationModel, probe_degradation
from pipeline.iris.evaluation.audit import AuditCheck, audit, build_watchlists
from pipeline.iris.evaluation.charts import write_plot_data
from pipeline.iris.evaluation.frames import ConditionResults, FrameRates, evaluate_frames
from pipeline.iris.evaluation.matchers import IRIS_CODE, open_matchers
from pipeline.iris.evaluation.recognition import (
    MatcherResults,
    RecognitionResults,
    bootstrap_people,
    measure_recognition,
)
from pipeline.iris.evaluation.report import build_report
from pipeline.iris.evaluation.trials import CONDITIONS, probe_images, run_trials
from pipeline.iris.inference import CropRestorer
from pipeline.iris.networks import load_network
from pipeline.iris.params import ExternalMatcherParams, IrisCropParams, IrisEvaluateParams
from pipeline.metrics.report import ImageGrid
from pipeline.metrics.results import Results, write_headline, write_results
from pipeline.training.device import Device
from pipeline.training.weights import read_metadata

FOLDER = paths.REPORTS / "iris"
_IMAGES_SHOWN, _MAX_PRIOR_SAMPLES = 6, 200


def run(stage: Stage) -> None:
    params, device = stage.params(IrisEvaluateParams), Device.deterministic()
    crops, validation, training = (
        Shards(paths.IRIS_CROPS, split) for split in (params.split, "val", "train")
    )
    title = f"{crops.manifest.label} · {params.split} people"
    journal = stage.begin_run(title, str(device), report=FOLDER.as_posix())
    weights = paths.weights(params.model)
    restore, limits = CropRestorer(load_network(weights), device), read_metadata(weights).limits
    no_limits = QualityLimits.none(stage.params(IrisCropParams).window_radii)  # For `iris_train`.
    restore_frame = restore.for_frames(QualityLimits(**limits) if limits else no_limits)
    degradation = params.degradation

    with open_matchers(stage.params(ExternalMatcherParams)) as matchers:
        unseen = matchers.read_crops(validation, range(len(validation)))
        matchers.calibrate(unseen, validation.rows)
        trials = run_trials(
            matchers, crops, params.split, degradation, restore, params.lpips_images
        )
        people = bootstrap_people(trials, params.resamples)
        watchlists = build_watchlists(matchers, [training], unseen)
        checks = audit(matchers, watchlists, trials.comparisons, crops.image, restore, people)
        samples = matchers.extract_templates(
            restore.prior_samples(min(_MAX_PRIOR_SAMPLES, len(crops)))
        )
        # The share of the prior's own samples that match a training person. A baseline has none.
        prior_hit_rates = {
            name: float(watchlist.has_hit(samples).mean())
            for name, watchlist in watchlists.items()
            if samples
        }
        results = measure_recognition(matchers, trials, degradation, people)
        frames = evaluate_frames(matchers, crops, restore_frame, params.frames, people)

    examples = _examples(crops, degradation, restore)
    metrics = {**_metrics(results, checks, prior_hit_rates), "frames": _frame_metrics(frames)}
    values = write_results(FOLDER, metrics)
    journal.log(0, write_headline(FOLDER, _headline(values, checks)) | values)
    journal.log_picture("probes", to_png(tile(list(examples.rows.values()))))
    write_plot_data(FOLDER, results)
    build_report(frames, results, checks, prior_hit_rates, trials, params, examples).write(FOLDER)


def _examples(crops: Shards, degradation: DegradationModel, restore: CropNetwork) -> ImageGrid:
    """Probes at even steps of rank in blur, from the lower quartile to the worst."""
    blur = np.array([probe_degradation(row.key, degradation).blur for row in crops.rows])
    shown = blur.argsort()[np.linspace(len(blur) // 4, len(blur) - 1, _IMAGES_SHOWN).astype(int)]
    images = probe_images(crops.rows, crops.image, shown.tolist(), degradation, restore)
    rows = {condition.title(): images[condition] for condition in ("degraded", "restored", "clean")}
    return ImageGrid(rows, [f"blur {blur[index]:.1f} px" for index in shown])


def _headline(values: dict[str, float], checks: list[AuditCheck]) -> dict[str, float]:
    """The iris code's TAR on whole frames, as a mean over the simulated cameras."""
    before, after = (
        fmean(values[f"frames/{one.name}/{probes}/tar_at_far_0_001"] for one in BLURRED_CONDITIONS)
        for probes in ("degraded", "restored")
    )
    failures = sum(bool(check.fails) for check in checks)
    return {"tar": after, "tar_gain": after - before, "audit_fails": failures}


def _metrics(
    results: RecognitionResults, checks: list[AuditCheck], prior_hit_rates: dict[str, float]
) -> Results:
    """The contents of metrics.json."""
    conditions: Results = {
        condition: {
            **results.main.metrics[condition],
            "not_located": results.unsegmented[condition],
        }
        for condition in CONDITIONS
    }
    return {
        **_matcher_metrics(results.main),
        **conditions,
        "unscreened_clean_eer": results.unscreened_eer,
        "matchers": {name: _matcher_metrics(other) for name, other in results.others.items()},
        "audit": _audit_metrics(checks, prior_hit_rates),
    }


def _frame_metrics(frames: list[ConditionResults]) -> Results:
    def of(rates: FrameRates) -> Results:
        counts = {"rescued": rates.rescued, "lost": rates.lost}
        return {"degraded": rates.degraded, "restored": rates.restored, **counts}

    return {
        condition.name: {
            **of(condition.by_matcher[IRIS_CODE]),
            "refused": condition.statuses[Status.REFUSED],
            "unchanged": condition.statuses[Status.UNCHANGED],
            "matchers": {
                name: of(rates) for name, rates in condition.by_matcher.items() if name != IRIS_CODE
            },
        }
        for condition in frames
    }


def _matcher_metrics(results: MatcherResults) -> Results:
    share = {"won_back": results.recovered_share} if results.recovered_share else {}
    return {**results.metrics, "gain": results.gains, **share, "threshold": results.threshold}


def _audit_metrics(checks: list[AuditCheck], prior_hit_rates: dict[str, float]) -> Results:
    metrics: dict[str, dict[str, float | Results]] = {check.matcher: {} for check in checks}
    for check in checks:
        verdict: Results = {"rise": check.rise, "fails": int(check.fails)}
        metrics[check.matcher][check.name] = {**check.rates, **verdict}
    for matcher, share in prior_hit_rates.items():
        metrics[matcher]["prior_samples"] = share
    return metrics
