"""Stage `iris_adapt`: fine-tunes Gformer on a site's captures, and calibrates the result.

It always starts from `iris_train`'s weights, so the result depends on the data and not on the order
in which it arrived.
"""

from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from biorestore.iris.quality import QualityLimits
from pipeline.core import paths
from pipeline.core.progress import log
from pipeline.core.stage import Stage
from pipeline.data.shards import Shards
from pipeline.iris.calibration.limits import calibrate_limits
from pipeline.iris.calibration.threshold import MIN_EYES, calibrate_threshold
from pipeline.iris.inference import CropRestorer
from pipeline.iris.networks import Network, load_network
from pipeline.iris.params import IrisAdaptParams, IrisCropParams, IrisTrainParams
from pipeline.iris.training.gformer import GformerTask
from pipeline.iris.training.pairs import degraded_pairs
from pipeline.training.batches import Examples
from pipeline.training.device import Device
from pipeline.training.loop import train
from pipeline.training.task import Batch
from pipeline.training.weights import save_weights

MODEL = "gformer"


def run(stage: Stage) -> None:
    crops, captures = Shards(paths.IRIS_CROPS, "train"), Shards(paths.CAPTURE_CROPS, "train")
    network = load_network(paths.weights("iris_train"))
    device = Device.deterministic()
    if len(captures):
        network = _fine_tune(stage, network, crops, captures)
    else:
        log("There are no captures of training people, so the weights stay unchanged.")
        stage.begin_run(f"{crops.manifest.label} · no captures", str(device), model=MODEL)

    validation = [Shards(folder, "val") for folder in (paths.IRIS_CROPS, paths.CAPTURE_CROPS)]
    # A threshold from synthetic eyes can set the limits, but isn't saved for matching real eyes.
    on_real_eyes = calibrate_threshold(
        [dataset for dataset in validation if not dataset.manifest.is_sample]
    )
    calibration = on_real_eyes if on_real_eyes.eyes >= MIN_EYES else None
    threshold = (calibration or calibrate_threshold(validation)).threshold
    no_limits = QualityLimits.none(stage.params(IrisCropParams).window_radii)
    restore = CropRestorer(network, device).for_frames(no_limits)
    limits = asdict(calibrate_limits(validation, restore, threshold))
    metrics = {f"limits/{name}": value for name, value in limits.items()}
    stage.journal.log(0, metrics | ({"threshold": threshold} if calibration else {}))

    is_synthetic = [crops.manifest.is_sample]
    if len(captures) and stage.params(IrisAdaptParams).capture_share:
        is_synthetic.append(captures.manifest.is_sample)
    save_weights(
        paths.weights(stage.name),
        network,
        sample_data=all(is_synthetic),
        partly_sample_data=any(is_synthetic) and not all(is_synthetic),
        limits=limits,
        calibration=calibration,
    )


def _fine_tune(stage: Stage, network: Network, crops: Shards, captures: Shards) -> Network:
    params, objective = stage.params(IrisAdaptParams), stage.params(IrisTrainParams)
    window_radii = stage.params(IrisCropParams).window_radii
    base, captured = (
        degraded_pairs(shards, objective, network, window_radii) for shards in (crops, captures)
    )
    examples = Examples(base.count, partial(_load_mixed, base, captured, params.capture_share))
    torch.manual_seed(params.seed)
    # The pyramid loss is only for the first steps of a training, and no discriminator was saved.
    objective = objective.model_copy(update={"pyramid": 0, "adversarial": 0})
    task = GformerTask(network, objective, params, window_radii)
    data_label = f"{crops.manifest.label} + {len(captures)} captures"
    log(f"Mixing {len(captures)} capture{'s' * (len(captures) > 1)} into the base data.")
    train(stage, task, examples, params, data_label, MODEL)
    return task.ema


def _load_mixed(
    base: Examples, captured: Examples, share: float, index: int, random: np.random.Generator
) -> Batch:
    if random.random() < share:
        return captured.load(int(random.integers(captured.count)), random)
    return base.load(index, random)
