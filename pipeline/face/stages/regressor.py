"""Stage `face_regressor`: trains the network that estimates a small face's 3D coefficients."""

from functools import partial

import numpy as np
import torch

from biorestore.face.alignment import FACE_SIZE
from models.face.mesh.morphable import MorphableConfig, MorphableModel
from models.face.regressor import SMALL, Regressor, RegressorConfig
from models.face.texture import fit_pose
from pipeline.core import paths
from pipeline.core.stage import Stage
from pipeline.data.shards import Shards
from pipeline.face.datasets.landmarks import landmarks_of
from pipeline.face.params import FaceRegressorParams
from pipeline.face.training.regressor import RegressorTask, load_regressor_example
from pipeline.training.backbones import load_backbone
from pipeline.training.batches import Examples
from pipeline.training.loop import train
from pipeline.training.weights import load_weights, save_weights

_FACES_FOR_MEAN_POSE = 256  # The network starts by predicting their mean pose.


def run(stage: Stage) -> None:
    params = stage.params(FaceRegressorParams)
    faces, held_out = (Shards(paths.ALIGNED_FACES, split) for split in ("train", "val"))
    morphable = load_weights(paths.weights("face_morphable"), MorphableModel, MorphableConfig)
    pretrained = None if params.backbone == SMALL else load_backbone(params.backbone, num_classes=0)
    torch.manual_seed(params.seed)
    network = Regressor(RegressorConfig(params.backbone, params.input_size))
    if pretrained:
        network.backbone.load_state_dict(pretrained.state_dict())
    landmarks = (
        np.array([landmarks_of(row) for row in faces.rows[:_FACES_FOR_MEAN_POSE]], np.float32)
        / FACE_SIZE
    )
    network.start_from(fit_pose(morphable, torch.from_numpy(landmarks)).mean(dim=0))
    validation = Examples(len(held_out), partial(load_regressor_example, held_out, params, 0))
    examples = Examples(
        len(faces),
        partial(load_regressor_example, faces.cached(), params, params.jitter),
    )
    task = RegressorTask(network, morphable, params, validation)
    train(stage, task, examples, params, faces.manifest.label)
    save_weights(paths.weights(stage.name), network, faces.manifest.is_sample)
