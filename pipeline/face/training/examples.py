"""SAM3D's training examples: a sharp face, its small image, and its stored prior."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from PIL import Image

from biorestore.face.alignment import FACE_SIZE
from biorestore.images.pixels import Pixels, resize
from pipeline.core.errors import UserError
from pipeline.data.shards import Shards
from pipeline.face.datasets.prior_shards import (
    load_example,
    shot_fields,
    stored_shot,
    translate,
)
from pipeline.face.params import FaceTrainParams
from pipeline.training.batches import Examples
from pipeline.training.task import Batch


def face_examples(
    priors: Shards, scale: int, params: FaceTrainParams, shots: int, augment: bool = True
) -> Examples:
    """`shots` is how many priors from cameras the shards hold for each face."""
    if shots and not priors.has(shot_fields(scale, shots - 1)[0]):
        raise UserError(
            f"{priors.folder} has fewer priors than face_priors.shots asks for: run "
            "`dvc repro --force --single-item face_priors`."
        )
    clean_share = params.clean_share if shots else 1
    loader = _Loader(priors.cached(), scale, shots, clean_share, params.shift and augment)
    return Examples(len(priors), loader)


@dataclass(frozen=True)
class _Loader:
    priors: Shards
    scale: int
    shots: int
    clean_share: float
    shift: bool

    def __call__(self, index: int, random: np.random.Generator) -> Batch:
        is_clean = self.clean_share == 1 or random.random() < self.clean_share
        example = (self._reduced if is_clean else self._through_camera)(index, random)
        return example | {"is_clean": torch.tensor(is_clean)}

    def _reduced(self, index: int, random: np.random.Generator) -> Batch:
        scale = self.scale
        example = load_example(self.priors, scale, index, mirror=random.random() < 0.5)
        if not self.shift:
            return example
        # Each offset against the small image's pixel grid gives a new example of the same face.
        right, down = random.integers(-scale // 2, scale // 2, size=2, endpoint=True)
        face = translate(example["face"].numpy(), right, down, cv2.BORDER_REFLECT)
        rendered = translate(
            example["render"].numpy(), right / scale, down / scale, cv2.BORDER_REPLICATE
        )
        images = {"face": face, "small": resize(face, FACE_SIZE // scale), "render": rendered}
        return example | {name: torch.from_numpy(image) for name, image in images.items()}

    def _through_camera(self, index: int, random: np.random.Generator) -> Batch:
        """Takes a stored shot again, with new noise, and with the face somewhere else in it.

        Every example has one size, so it shows part of a near face, or a far face and its
        reflections. A near face's target is upscaled, which asks for no detail that isn't known.
        """
        number = int(random.integers(self.shots))
        shot, mirror = stored_shot(self.priors.rows[index].key, self.scale, number)
        coefficients, rendered = shot_fields(self.scale, number)
        face = self.priors.image(index)
        small_side = FACE_SIZE // self.scale
        width = small_side / shot.side  # Of the example. Lengths are shares of the face's side.
        low, high = sorted((0, 1 - width))
        # The mean of two draws favours the middle of the face.
        corner = random.uniform(low - 0.03, high + 0.03, (2, 2)).mean(axis=0)
        scene = _cut(face[:, ::-1] if mirror else face, corner, width, FACE_SIZE)
        images = {
            "face": shot.coloured(scene),
            "small": shot.record(scene, random),
            "render": _cut(self.priors.image(index, rendered), corner, width, small_side),
            "coefficients": self.priors.array(index, coefficients),
        }
        return {name: torch.from_numpy(values) for name, values in images.items()}


def _cut(image: Pixels, corner: np.typing.NDArray[np.float64], width: float, size: int) -> Pixels:
    """A square of the image, reflected past its edges, and resized to `size` pixels."""
    side = len(image)
    margin = int(side * max(0, -corner.min(), corner.max() + width - 1)) + 1
    padded = cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_REFLECT)
    left, top = corner * side + margin
    box = left, top, left + width * side, top + width * side
    return np.array(Image.fromarray(padded).resize((size, size), Image.Resampling.BICUBIC, box))
