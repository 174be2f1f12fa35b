"""The regressor's objective: its coefficients must render the face, and place its landmarks.

The full-size face and its landmarks are targets only. One network serves both scales.
"""

import math
from collections.abc import Iterator

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from biorestore.face.alignment import FACE_SIZE, Points, mirror_landmarks
from biorestore.images.pixels import Pixels, resize, tile
from models.face.mesh.coefficients import Coefficients
from models.face.mesh.morphable import MorphableModel
from models.face.mesh.renderer import projected_landmarks, render
from models.face.regressor import (
    Regressor,
    coefficient_loss,
    landmark_loss,
    photometric_loss,
)
from pipeline.data.shards import Shards
from pipeline.face.cameras import training_shot
from pipeline.face.datasets.landmarks import landmarks_of
from pipeline.face.params import SCALES, FaceRegressorParams
from pipeline.training.batches import Examples
from pipeline.training.device import Device
from pipeline.training.optimizers import adam, set_lr, warmup_cosine
from pipeline.training.task import Batch, Losses, Phase, Task, Validation
from pipeline.training.tensors import to_images, to_tensor

_VALIDATION_IMAGES, _IMAGES_SHOWN = 64, 10


def load_regressor_example(
    faces: Shards,
    params: FaceRegressorParams,
    jitter: float,
    index: int,
    random: np.random.Generator,
) -> Batch:
    face, landmarks = faces.image(index), landmarks_of(faces.rows[index])
    if random.random() < 0.5:
        face, landmarks = (
            np.ascontiguousarray(face[:, ::-1]),
            mirror_landmarks(landmarks, FACE_SIZE),
        )
    face, landmarks = _jitter(face, landmarks, random.uniform(-jitter, jitter, 4))
    scale, small = int(random.choice(SCALES)), face
    if random.random() >= params.clean_share:
        shot = training_shot(scale, random)
        small, face = shot.capture(face, random), shot.coloured(face)
    inputs = to_tensor(resize(small, FACE_SIZE // scale))
    return {
        # It is upscaled here, as the network would, so that both scales share a batch.
        "small": F.interpolate(inputs[None], params.input_size, mode="bicubic")[0],
        "face": to_tensor(face),
        "landmarks": torch.from_numpy(landmarks / FACE_SIZE).float(),
    }


class RegressorTask(Task):
    smallest_batch = 2  # For batch normalisation.
    busy_batch = 32

    def __init__(
        self,
        network: Regressor,
        morphable: MorphableModel,
        params: FaceRegressorParams,
        validation: Examples,
    ) -> None:
        super().__init__()
        self.network, self.morphable = network, morphable
        self.params, self.validation = params, validation
        self.optimizers = [adam(network.parameters(), params.lr)]

    def statistics(self) -> list[Tensor]:
        return [values for name, values in self.network.named_buffers() if ".running_" in name]

    def phases(self, step: int) -> Iterator[Phase]:
        set_lr(self.optimizers[0], self.params.lr * warmup_cosine(step, self.params.steps))
        yield Phase(self.optimizers[0], self._losses, compilable=False)

    def _losses(self, batch: Batch) -> Losses:
        params, coefficients = self.params, self.network(batch["small"])
        count = math.ceil(params.rendered_share * len(batch["face"]))
        subset = Coefficients.from_vector(coefficients.as_vector()[:count])
        rendering = render(self.morphable, subset, params.render_size)
        target = F.adaptive_avg_pool2d(batch["face"][:count], params.render_size)
        landmarks = projected_landmarks(self.morphable, coefficients)
        return {
            "photometric": params.photometric * photometric_loss(rendering, target),
            "landmarks": params.landmarks * landmark_loss(landmarks, batch["landmarks"]),
            "coefficients": params.coefficients * coefficient_loss(coefficients),
        }

    def validate(self, device: Device) -> Validation:
        batch = self.validation.first(_VALIDATION_IMAGES, device.device)
        coefficients: Coefficients = self.network(batch["small"])
        landmarks = projected_landmarks(self.morphable, coefficients)
        landmark_error = (landmarks - batch["landmarks"]).norm(dim=2).mean() * FACE_SIZE
        shown = Coefficients.from_vector(coefficients.as_vector()[:_IMAGES_SHOWN])
        rendering = render(self.morphable, shown, FACE_SIZE)
        metrics = {
            "val/landmark_error_px": landmark_error.item(),
            "val/photometric_error": photometric_loss(
                rendering, batch["face"][:_IMAGES_SHOWN]
            ).item(),
        }
        rows = F.interpolate(batch["small"], FACE_SIZE), rendering.image, batch["face"]
        return Validation(metrics, tile([to_images(row[:_IMAGES_SHOWN]) for row in rows]))


def _jitter(face: Pixels, landmarks: Points, amounts: Points) -> tuple[Pixels, Points]:
    """`amounts` are the zoom, the rotation and the two shifts, each as a share of the side."""
    zoom, rotation, *shift = amounts
    linear = np.array([[1 + zoom, -2 * rotation], [2 * rotation, 1 + zoom]])
    centre = np.full(2, FACE_SIZE / 2)
    target = centre + np.array(shift) * FACE_SIZE
    # OpenCV counts from the first pixel's centre, and landmarks from its corner.
    matrix = np.column_stack([linear, target - 0.5 - linear @ (centre - 0.5)])
    warped = cv2.warpAffine(face, matrix, face.shape[:2], borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(warped, np.uint8), (landmarks - centre) @ linear.T + target
