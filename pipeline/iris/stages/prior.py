"""Stage `iris_prior`: trains StyleGAN2, on training people only."""

import torch

from pipeline.core import paths
from pipeline.core.stage import Stage
from pipeline.data.shards import Shards
from pipeline.iris.params import IrisPriorParams
from pipeline.iris.training.stylegan2 import StyleGAN2Task, prior_config, real_examples
from pipeline.training.loop import train
from pipeline.training.weights import save_weights


def run(stage: Stage) -> None:
    params = stage.params(IrisPriorParams)
    crops = Shards(paths.IRIS_CROPS, "train")
    examples = real_examples(crops, params.channels)
    torch.manual_seed(params.seed)
    task = StyleGAN2Task(prior_config(params, crops.image(0).shape[0]), params, examples)
    train(stage, task, examples, params, crops.manifest.label)
    save_weights(paths.weights(stage.name), task.ema, crops.manifest.is_sample)
