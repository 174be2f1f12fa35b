"""Stages `face_train@4` and `face_train@8`: train SAM3D, and save it with its prior's networks."""

import torch

from models.face.super_resolution import FaceSuperResolver, build_network
from pipeline.core import paths
from pipeline.core.stage import Stage
from pipeline.data.shards import Shards
from pipeline.face.params import FacePriorsParams, FaceTrainParams
from pipeline.face.priors import load_prior_renderer
from pipeline.face.training.examples import face_examples
from pipeline.face.training.sam3d import SAM3DTask, sam3d_config
from pipeline.training.loop import train
from pipeline.training.weights import save_weights


def run(stage: Stage) -> None:
    params, scale = stage.params(FaceTrainParams), int(stage.variant)
    priors, held_out = (Shards(paths.FACE_PRIORS, split) for split in ("train", "val"))
    prior_params = stage.params(FacePriorsParams)
    examples = face_examples(priors, scale, params, prior_params.shots)
    validation = face_examples(held_out, scale, params, prior_params.shots, augment=False)
    torch.manual_seed(params.seed)
    task = SAM3DTask(build_network(sam3d_config(params, scale)), params, validation)
    train(stage, task, examples, params, priors.manifest.label, model=f"sam3d-x{scale}")
    resolver = FaceSuperResolver.from_parts(load_prior_renderer(prior_params), task.network)
    save_weights(paths.weights(stage.name), resolver, priors.manifest.is_sample)
