"""Stage `iris_evaluate`: whether restoration improves recognition, and invents no identity."""

import numpy as np

from pipeline import paths
from pipeline.data.images import tile, to_png
from pipeline.data.shards import Shards
from pipeline.evaluation.report import Results, write_results
from pipeline.iris.audit import Check, audit, watchlists_of
from pipeline.iris.charts import write_plot_data
from pipeline.iris.degrade import degradation_of
from pipeline.iris.findings import Findings, Recognition, find, resampling_of
from pipeline.iris.inference import CropRestorer
from pipeline.iris.networks import load_network
from pipeline.iris.panel import convened
from pipeline.iris.params import IrisEvaluate, OwnMatcher
from pipeline.iris.report import build_report
from pipeline.iris.trials import ARMS, probe_images, run_trials
from pipeline.stage import Stage
from pipeline.training.device import Device

FOLDER = paths.REPORTS / "iris"
PICTURED, MOST_SAMPLES = 6, 200


def run(stage: Stage) -> None:
    params, device = stage.params(IrisEvaluate), Device.best()
    crops, validation, training = (
        Shards(paths.IRIS_CROPS, split) for split in (params.split, "val", "train")
    )
    title = f"{crops.manifest.label} · {params.split} people"
    journal = stage.begin_run(title, str(device), report=FOLDER.as_posix())
    restore = CropRestorer(load_network(paths.weights(params.model)), device)
    recipe = params.degradation

    with convened(stage.params(OwnMatcher)) as panel:
        strangers = panel.read_crops(validation, range(len(validation)))
        panel.calibrate(strangers, validation.rows)
        trials = run_trials(panel, crops, params.split, recipe, restore, params.lpips_images)
        people = resampling_of(trials, params.resamples)
        watchlists = watchlists_of(panel, [training], strangers)
        checks = audit(panel, watchlists, trials.comparisons, crops.image, restore, people)
        samples = panel.read(restore.prior_samples(min(MOST_SAMPLES, len(crops))))
        # The share of the prior's own images that match a training person. A baseline has none.
        recalled = {
            name: float(one.finds(samples).mean()) for name, one in watchlists.items() if samples
        }
        findings = find(panel, trials, recipe, people)

    blur = np.array([degradation_of(row.key, recipe).blur for row in crops.rows])
    shown = blur.argsort()[np.linspace(len(blur) // 4, len(blur) - 1, PICTURED).astype(int)]
    pictures = probe_images(crops.rows, crops.image, shown.tolist(), recipe, restore)
    captions = [f"blur {blur[index]:.1f} px" for index in shown]

    journal.log(0, write_results(FOLDER, _results(findings, checks, recalled)))
    journal.log_picture("probes", to_png(tile([pictures[arm] for arm in (*ARMS[1:], "clean")])))
    write_plot_data(FOLDER, findings)
    build_report(findings, checks, recalled, trials, params, pictures, captions).write(FOLDER)


def _results(findings: Findings, checks: list[Check], recalled: dict[str, float]) -> Results:
    arms: Results = {
        arm: {**findings.main.metrics[arm], "not_located": findings.not_located[arm]}
        for arm in ARMS
    }
    return {
        **_of_matcher(findings.main),
        **arms,
        "unscreened_clean_eer": findings.unscreened_eer,
        "matchers": {name: _of_matcher(found) for name, found in findings.others.items()},
        "audit": _of_audit(checks, recalled),
    }


def _of_matcher(found: Recognition) -> Results:
    share = {"won_back": found.won_back} if found.won_back else {}
    return {**found.metrics, "gain": found.gains, **share, "threshold": found.threshold}


def _of_audit(checks: list[Check], recalled: dict[str, float]) -> Results:
    results: dict[str, dict[str, float | Results]] = {check.matcher: {} for check in checks}
    for check in checks:
        verdict: Results = {"rise": check.rise, "fails": int(check.fails)}
        results[check.matcher][check.name] = {**check.rates, **verdict}
    for matcher, share in recalled.items():
        results[matcher]["prior_samples"] = share
    return results
