"""Builds the restoration network that params.yaml names, or loads one from a weights file."""

from pathlib import Path

from models.iris.baselines import BODIES, Baseline, BaselineConfig
from models.iris.gformer import Gformer, GformerConfig
from models.iris.stylegan2 import StyleGAN2Config
from pipeline.core.errors import UserError
from pipeline.iris.params import IrisTrainParams
from pipeline.training.weights import load_weights, read_metadata

Network = Gformer | Baseline


def build_network(params: IrisTrainParams, prior: StyleGAN2Config) -> Network:
    if params.network in BODIES:
        return Baseline(
            BaselineConfig(params.network, prior, params.residual, params.deconvolution)
        )
    if params.network != "gformer":
        known = ", ".join(("gformer", *BODIES))
        raise UserError(f"params.yaml: iris_train.network is {params.network!r}: choose {known}.")
    settings = params.widths, params.heads, params.residual, params.transformer, params.steering
    return Gformer(GformerConfig(prior, *settings, params.deconvolution))


def load_network(path: Path) -> Network:
    if read_metadata(path).network == Baseline.__name__:
        return load_weights(path, Baseline, BaselineConfig)
    return load_weights(path, Gformer, GformerConfig)
