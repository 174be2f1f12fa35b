"""Stage `iris_evaluate`: whether restoration improves recognition, and invents no identity."""

import numpy as np

from biorestore.images.pixels import tile, to_png
from pipeline.core import paths
from pipeline.core.stage import Stage
from pipeline.data.shards import Shards
from pipeline.iris.degradation import probe_degradation
from pipeline.iris.evaluation.audit import AuditCheck, audit, build_watchlists
from pipeline.iris.evaluation.charts import write_plot_data
from pipeline.iris.evaluation.matchers import open_matchers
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
from pipeline.iris.params import ExternalMatcherParams, IrisEvaluateParams
from pipeline.metrics.results import Results, write_results
from pipeline.training.device import Device

FOLDER = paths.REPORTS / "iris"
PICTURED, MOST_SAMPLES = 6, 200


def run(stage: Stage) -> None:
    params, device = stage.params(IrisEvaluateParams), Device.best()
    crops, validation, training = (
        Shards(paths.IRIS_CROPS, split) for split in (params.split, "val", "train")
    )
    title = f"{crops.manifest.label} · {params.split} people"
    journal = stage.begin_run(title, str(device), report=FOLDER.as_posix())
    restore = CropRestorer(load_network(paths.weights(params.model)), device)
    recipe = params.degradation

    with open_matchers(stage.params(ExternalMatcherParams)) as matchers:
        strangers = matchers.read_crops(validation, range(len(validation)))
        matchers.calibrate(strangers, validation.rows)
        trials = run_trials(matchers, crops, params.split, recipe, restore, params.lpips_images)
        people = bootstrap_people(trials, params.resamples)
        watchlists = build_watchlists(matchers, [training], strangers)
        checks = audit(matchers, watchlists, trials.comparisons, crops.image, restore, people)
        samples = matchers.read(restore.prior_samples(min(MOST_SAMPLES, len(crops))))
        # The share of the prior's own images that match a training person. A baseline has none.
        recalled = {
            name: float(one.finds(samples).mean()) for name, one in watchlists.items() if samples
        }
        findings = measure_recognition(matchers, trials, recipe, people)

    blur = np.array([probe_degradation(row.key, recipe).blur for row in crops.rows])
    shown = blur.argsort()[np.linspace(len(blur) // 4, len(blur) - 1, PICTURED).astype(int)]
    pictures = probe_images(crops.rows, crops.image, shown.tolist(), recipe, restore)
    captions = [f"blur {blur[index]:.1f} px" for index in shown]

    journal.log(0, write_results(FOLDER, _results(findings, checks, recalled)))
    journal.log_picture(
        "probes", to_png(tile([pictures[arm] for arm in (*CONDITIONS[1:], "clean")]))
    )
    write_plot_data(FOLDER, findings)
    build_report(findings, checks, recalled, trials, params, pictures, captions).write(FOLDER)


def _results(
    findings: RecognitionResults, checks: list[AuditCheck], recalled: dict[str, float]
) -> Results:
    arms: Results = {
        arm: {**findings.main.metrics[arm], "not_located": findings.not_located[arm]}
        for arm in CONDITIONS
    }
    return {
        **_of_matcher(findings.main),
        **arms,
        "unscreened_clean_eer": findings.unscreened_eer,
        "matchers": {name: _of_matcher(found) for name, found in findings.others.items()},
        "audit": _of_audit(checks, recalled),
    }


def _of_matcher(found: MatcherResults) -> Results:
    share = {"won_back": found.recovered_share} if found.recovered_share else {}
    return {**found.metrics, "gain": found.gains, **share, "threshold": found.threshold}


def _of_audit(checks: list[AuditCheck], recalled: dict[str, float]) -> Results:
    results: dict[str, dict[str, float | Results]] = {check.matcher: {} for check in checks}
    for check in checks:
        verdict: Results = {"rise": check.rise, "fails": int(check.fails)}
        results[check.matcher][check.name] = {**check.rates, **verdict}
    for matcher, share in recalled.items():
        results[matcher]["prior_samples"] = share
    return results
