"""Stage `iris_adapt`: the finished Gformer, fine-tuned on a site's captures, with its limits.

It always starts from `iris_train`'s weights, so the result depends on the data and not on the
order in which it arrived.
"""

from dataclasses import asdict
from functools import partial

import numpy as np
import torch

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
    device = Device.best()
    if len(captures):
        network = _fine_tuned(stage, network, crops, captures)
    else:
        log("No captures of training people: the weights pass through unchanged.")
        stage.begin_run(f"{crops.manifest.label} · no captures", str(device), model=MODEL)

    validation = [Shards(folder, "val") for folder in (paths.IRIS_CROPS, paths.CAPTURE_CROPS)]
    # A threshold from drawn eyes serves to set the limits, and is none for real eyes.
    real = calibrate_threshold([one for one in validation if not one.manifest.is_sample])
    calibration = real if real.eyes >= MIN_EYES else None
    threshold = (calibration or calibrate_threshold(validation)).threshold
    window_radii = stage.params(IrisCropParams).window_radii
    limits = asdict(
        calibrate_limits(validation, CropRestorer(network, device), window_radii, threshold)
    )
    figures = {f"limits/{name}": value for name, value in limits.items()}
    stage.journal.log(0, figures | ({"threshold": threshold} if calibration else {}))

    drawn = [crops.manifest.is_sample]
    if len(captures) and stage.params(IrisAdaptParams).capture_share:
        drawn.append(captures.manifest.is_sample)
    save_weights(
        paths.weights(stage.name),
        network,
        sample_data=all(drawn),
        partly_sample_data=any(drawn) and not all(drawn),
        limits=limits,
        calibration=calibration,
    )


def _fine_tuned(stage: Stage, network: Network, crops: Shards, captures: Shards) -> Network:
    params, recipe = stage.params(IrisAdaptParams), stage.params(IrisTrainParams)
    base, site = (
        degraded_pairs(shards, recipe, network.config.prior.channels)
        for shards in (crops, captures)
    )
    examples = Examples(base.count, partial(_load_mixed, base, site, params.capture_share))
    torch.manual_seed(params.seed)
    # The pyramid only starts a training off, and the discriminator isn't kept with the weights.
    recipe = recipe.model_copy(update={"pyramid": 0, "adversarial": 0})
    task = GformerTask(network, recipe, schedule=params)
    data = f"{crops.manifest.label} + {len(captures)} captures"
    log(f"Mixing {len(captures)} captures into the base data.")
    train(stage, task, examples, params, data, MODEL)
    return task.ema


def _load_mixed(
    base: Examples, site: Examples, share: float, index: int, random: np.random.Generator
) -> Batch:
    if random.random() < share:
        return site.load(int(random.integers(site.count)), random)
    return base.load(index, random)
