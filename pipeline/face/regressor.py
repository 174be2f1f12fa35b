"""Stage `face_regressor`: a ResNet from a small face to its coefficients, through the renderer.

The full-size face and its landmarks are targets only. One network serves both scales.
"""

import math
from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from models.face.mesh.coefficients import Coefficients
from models.face.mesh.morphable import MorphableConfig, MorphableModel
from models.face.mesh.renderer import projected_landmarks, render
from models.face.regressor import (
    SMALL,
    Regressor,
    RegressorConfig,
    coefficient_loss,
    landmark_loss,
    photometric_loss,
)
from models.face.texture import fit_pose
from pipeline import paths
from pipeline.backbones import load_backbone
from pipeline.data.images import Pixels, resize, tile
from pipeline.data.shards import Shards
from pipeline.data.tensors import to_images, to_tensor
from pipeline.face.landmarks import Points, landmarks_of, mirrored
from pipeline.face.params import FACE_SIZE, SCALES, FaceRegressor
from pipeline.stage import Stage
from pipeline.training.batches import Examples
from pipeline.training.device import Device
from pipeline.training.loop import train
from pipeline.training.task import Batch, Losses, Phase, Task, Validation, adam, set_lr, warm_cosine
from pipeline.training.weights import load_weights, save_weights

POSED, VALIDATION_IMAGES, PICTURED = 256, 64, 10


def run(stage: Stage) -> None:
    params = stage.params(FaceRegressor)
    faces, held_out = (Shards(paths.ALIGNED_FACES, split) for split in ("train", "val"))
    morphable = load_weights(paths.weights("face_morphable"), MorphableModel, MorphableConfig)
    pretrained = None if params.backbone == SMALL else load_backbone(params.backbone, num_classes=0)
    torch.manual_seed(params.seed)
    network = Regressor(RegressorConfig(params.backbone, params.input_size))
    if pretrained:
        network.backbone.load_state_dict(pretrained.state_dict())
    landmarks = np.array([landmarks_of(row) for row in faces.rows[:POSED]], np.float32) / FACE_SIZE
    network.start_from(fit_pose(morphable, torch.from_numpy(landmarks)).mean(dim=0))
    validation = Examples(len(held_out), partial(_load, held_out, params.input_size, 0))
    examples = Examples(
        len(faces), partial(_load, faces.remembering(), params.input_size, params.jitter)
    )
    task = RegressorTask(network, morphable, params, validation)
    train(stage, task, examples, params, faces.manifest.label)
    save_weights(paths.weights(stage.name), network, faces.manifest.is_sample)


def _load(
    faces: Shards, input_size: int, jitter: float, index: int, random: np.random.Generator
) -> Batch:
    face, landmarks = faces.image(index), landmarks_of(faces.rows[index])
    if random.random() < 0.5:
        face, landmarks = np.ascontiguousarray(face[:, ::-1]), mirrored(landmarks, FACE_SIZE)
    face, landmarks = _jittered(face, landmarks, random.uniform(-jitter, jitter, 4))
    small = to_tensor(resize(face, FACE_SIZE // int(random.choice(SCALES))))
    return {
        # Enlarged here, as the network would, so that both scales share a batch.
        "small": F.interpolate(small[None], input_size, mode="bicubic")[0],
        "face": to_tensor(face),
        "landmarks": torch.from_numpy(landmarks / FACE_SIZE).float(),
    }


def _jittered(face: Pixels, landmarks: Points, amounts: Points) -> tuple[Pixels, Points]:
    """Zooms, turns and shifts by the four `amounts`, each a share of the side."""
    zoom, turn, *shift = amounts
    linear = np.array([[1 + zoom, -2 * turn], [2 * turn, 1 + zoom]])
    middle = np.full(2, FACE_SIZE / 2)
    target = middle + np.array(shift) * FACE_SIZE
    # OpenCV counts from the first pixel's centre, and landmarks from its corner.
    matrix = np.column_stack([linear, target - 0.5 - linear @ (middle - 0.5)])
    moved = cv2.warpAffine(face, matrix, face.shape[:2], borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.uint8), (landmarks - middle) @ linear.T + target


class RegressorTask(Task):
    smallest_batch = 2  # For batch normalisation.

    def __init__(
        self,
        network: Regressor,
        morphable: MorphableModel,
        params: FaceRegressor,
        validation: Examples,
    ) -> None:
        super().__init__()
        self.network, self.morphable = network, morphable
        self.params, self.validation = params, validation
        self.optimizers = [adam(network.parameters(), params.lr)]

    def statistics(self) -> list[Tensor]:
        return [values for name, values in self.network.named_buffers() if ".running_" in name]

    def phases(self, step: int) -> Iterator[Phase]:
        set_lr(self.optimizers[0], self.params.lr * warm_cosine(step, self.params.steps))
        yield Phase(self.optimizers[0], self._losses)

    def _losses(self, batch: Batch) -> Losses:
        params, face = self.params, self.network(batch["small"])
        count = math.ceil(params.rendered_share * len(batch["face"]))
        rendered = Coefficients.from_vector(face.as_vector()[:count])
        drawn = render(self.morphable, rendered, params.render_size)
        target = F.adaptive_avg_pool2d(batch["face"][:count], params.render_size)
        landmarks = projected_landmarks(self.morphable, face)
        return {
            "photometric": params.photometric * photometric_loss(drawn, target),
            "landmarks": params.landmarks * landmark_loss(landmarks, batch["landmarks"]),
            "coefficients": params.coefficients * coefficient_loss(face),
        }

    def validate(self, device: Device) -> Validation:
        batch = self.validation.first(VALIDATION_IMAGES, device.device)
        face: Coefficients = self.network(batch["small"])
        found = projected_landmarks(self.morphable, face)
        miss = (found - batch["landmarks"]).norm(dim=2).mean() * FACE_SIZE
        pictured = Coefficients.from_vector(face.as_vector()[:PICTURED])
        drawn = render(self.morphable, pictured, FACE_SIZE)
        metrics = {
            "val/landmark_error_px": miss.item(),
            "val/photometric_error": photometric_loss(drawn, batch["face"][:PICTURED]).item(),
        }
        rows = F.interpolate(batch["small"], FACE_SIZE), drawn.image, batch["face"]
        return Validation(metrics, tile([to_images(row[:PICTURED]) for row in rows]))
