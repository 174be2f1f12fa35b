"""Stage `iris_adapt`: Gformer fine-tuned on a site's captures, mixed with the base data.

It always starts from `iris_train`'s weights, so the result depends on the data and not on the
order in which it arrived.
"""

import shutil
from functools import partial

import numpy as np
import torch

from models.iris.gformer import Gformer, GformerConfig
from pipeline import paths
from pipeline.data.shards import Shards
from pipeline.iris.gformer_task import GformerTask, degraded_pairs
from pipeline.iris.params import IrisAdapt, IrisTrain
from pipeline.progress import say
from pipeline.stage import Stage
from pipeline.training.batches import Examples
from pipeline.training.loop import train
from pipeline.training.task import Batch
from pipeline.training.weights import load_weights, save_weights


def run(stage: Stage) -> None:
    params, recipe = stage.params(IrisAdapt), stage.params(IrisTrain)
    start, result = paths.weights("iris_train"), paths.weights(stage.name)
    captures = Shards(paths.CAPTURE_CROPS, "train")
    if not len(captures):
        say("No captures of training people: the weights pass through unchanged.")
        shutil.copyfile(start, result)
        stage.journal.folder.mkdir(parents=True, exist_ok=True)
        (stage.journal.folder / "skipped.txt").write_text("There were no captures to learn from.\n")
        return
    crops = Shards(paths.IRIS_CROPS, "train")
    network = load_weights(start, Gformer, GformerConfig)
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
    train(stage, task, examples, params, "gformer", data)
    save_weights(result, task.average, crops.manifest.is_sample)


def _load_mixed(
    base: Examples, site: Examples, share: float, index: int, random: np.random.Generator
) -> Batch:
    if random.random() < share:
        return site.load(int(random.integers(site.count)), random)
    return base.load(index, random)
