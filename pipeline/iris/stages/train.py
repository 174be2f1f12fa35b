"""Stage `iris_train`: Gformer around the frozen prior, with degradations drawn on the fly."""

import torch

from models.iris.gformer import Gformer
from models.iris.stylegan2 import Generator, StyleGAN2Config
from pipeline.core import paths
from pipeline.core.stage import Stage
from pipeline.data.shards import Shards
from pipeline.iris.networks import build_network
from pipeline.iris.params import IrisCropParams, IrisTrainParams
from pipeline.iris.training.gformer import GformerTask
from pipeline.iris.training.pairs import degraded_pairs
from pipeline.training.loop import train
from pipeline.training.weights import load_weights, save_weights


def run(stage: Stage) -> None:
    params = stage.params(IrisTrainParams)
    crops = Shards(paths.IRIS_CROPS, "train")
    prior = load_weights(paths.weights("iris_prior"), Generator, StyleGAN2Config)
    torch.manual_seed(params.seed)
    network = build_network(params, prior.config)
    if isinstance(network, Gformer):
        network.adopt_prior(prior if params.pretrained_prior else network.prior)
    window_radii = stage.params(IrisCropParams).window_radii
    task = GformerTask(network, params, params, window_radii)
    examples = degraded_pairs(crops, params, network, window_radii)
    train(stage, task, examples, params, crops.manifest.label)
    save_weights(paths.weights(stage.name), task.ema, crops.manifest.is_sample)
