"""Stage `iris_evaluate`: whether restoration improves recognition."""

import numpy as np

from models.iris.gformer import Gformer, GformerConfig
from pipeline import paths
from pipeline.data.images import tile, to_png
from pipeline.data.shards import Shards
from pipeline.evaluation.report import Results, write_results
from pipeline.iris.charts import write_plot_data
from pipeline.iris.findings import Findings, find
from pipeline.iris.inference import CropRestorer
from pipeline.iris.params import IrisEvaluate
from pipeline.iris.report import build_report
from pipeline.iris.trials import ARMS, clean_trials, degradation_of, probe_images, run_trials
from pipeline.stage import Stage
from pipeline.training.device import Device
from pipeline.training.weights import load_weights

FOLDER = paths.REPORTS / "iris"
PICTURED = 6


def run(stage: Stage) -> None:
    params, device = stage.params(IrisEvaluate), Device.best()
    crops = Shards(paths.IRIS_CROPS, params.split)
    title = f"{crops.manifest.label} · {params.split} people"
    journal = stage.begin_run(title, str(device), report=FOLDER.as_posix())
    network = load_weights(paths.weights("iris_adapt"), Gformer, GformerConfig)
    restore = CropRestorer(network, device)

    trials = run_trials(crops, params.split, params.degradation, restore, params.lpips_images)
    validation = clean_trials(Shards(paths.IRIS_CROPS, "val"), "val")
    findings = find(trials, validation, params.degradation, params.resamples)

    blur = np.array([degradation_of(row, params.degradation).blur for row in crops.rows])
    shown = blur.argsort()[np.linspace(len(blur) // 4, len(blur) - 1, PICTURED).astype(int)]
    pictures = probe_images(crops, shown.tolist(), params.degradation, restore)
    captions = [f"blur {blur[index]:.1f} px" for index in shown]

    journal.log(0, write_results(FOLDER, _results(findings)))
    journal.log_picture("probes", to_png(tile([pictures[arm] for arm in (*ARMS[1:], "clean")])))
    write_plot_data(FOLDER, findings)
    build_report(findings, trials, params, pictures, captions).write(FOLDER)


def _results(findings: Findings) -> Results:
    arms: Results = {
        arm: {**findings.metrics[arm], "not_located": findings.not_located[arm]} for arm in ARMS
    }
    return {
        **arms,
        "gain": findings.gains,
        "threshold": findings.threshold,
        "unscreened_clean_eer": findings.unscreened_eer,
    }
