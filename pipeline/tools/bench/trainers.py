"""Each trainer with untrained networks and the benchmark's inputs, so nothing is downloaded."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import timm

from models.face.mesh.head import built_in_head
from models.face.regressor import Regressor, RegressorConfig
from models.face.super_resolution import build_network
from models.iris.gformer import Gformer
from pipeline.core import paths
from pipeline.core.params import TrainingParams
from pipeline.data.shards import Shards
from pipeline.face.params import FaceRegressorParams, FaceTrainParams
from pipeline.face.training.examples import face_examples
from pipeline.face.training.regressor import RegressorTask, load_regressor_example
from pipeline.face.training.sam3d import SAM3DTask, sam3d_config
from pipeline.iris.params import IrisCropParams, IrisPriorParams, IrisTrainParams
from pipeline.iris.training.gformer import GformerTask
from pipeline.iris.training.pairs import degraded_pairs
from pipeline.iris.training.stylegan2 import StyleGAN2Task, prior_config, real_examples
from pipeline.tools.bench.inputs import Params, shots_of, untrained_gformer
from pipeline.training.batches import Examples
from pipeline.training.task import Task


@dataclass(frozen=True)
class Trainer:
    task: Task
    examples: Examples
    params: TrainingParams


def stylegan2(params: Params) -> Trainer:
    settings = IrisPriorParams.parse(params).model_copy(update={"kid_images": 0})
    reals = real_examples(shards(paths.IRIS_CROPS), settings.channels)
    config = prior_config(settings, IrisCropParams.parse(params).size)
    return Trainer(StyleGAN2Task(config, settings, reals), reals, settings)


def gformer(params: Params) -> Trainer:
    settings, network = IrisTrainParams.parse(params), untrained_gformer(params)
    if isinstance(network, Gformer):
        network.adopt_prior(network.prior)
    window_radii = IrisCropParams.parse(params).window_radii
    pairs = degraded_pairs(shards(paths.IRIS_CROPS), settings, network, window_radii)
    task = GformerTask(network, settings, settings, window_radii, backbone=timm.create_model)
    return Trainer(task, pairs, settings)


def regressor(params: Params) -> Trainer:
    settings, faces = FaceRegressorParams.parse(params), shards(paths.ALIGNED_FACES)
    examples = Examples(
        len(faces), partial(load_regressor_example, faces, settings, settings.jitter)
    )
    network = Regressor(RegressorConfig(settings.backbone, settings.input_size))
    return Trainer(RegressorTask(network, built_in_head(), settings, examples), examples, settings)


def sam3d(params: Params) -> Trainer:
    settings = FaceTrainParams.parse(params)
    faces = face_examples(shards(paths.FACE_PRIORS), 4, settings, shots_of(params))
    network = build_network(sam3d_config(settings, 4))
    return Trainer(SAM3DTask(network, settings, faces, backbone=timm.create_model), faces, settings)


def shards(folder: Path) -> Shards:
    """Opens the shards with no cache, so that they behave like a set too large for memory."""
    return Shards(folder, "train", memory=0)
