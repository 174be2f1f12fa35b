"""The fields of the prior shards, and the examples that SAM3D reads from them."""

import cv2
import numpy as np
import torch
from torch import Tensor

from biorestore.images.pixels import Pixels
from models.face.mesh.coefficients import Coefficients
from models.face.sam3d import assemble_prior
from pipeline.core.seeds import rng_for
from pipeline.data.shards import Shards
from pipeline.face.cameras import Shot, training_shot
from pipeline.training.task import Batch
from pipeline.training.tensors import from_uint8


def small_field(scale: int) -> str:
    return f"x{scale}_small.png"


def prior_fields(scale: int, mirror: bool) -> tuple[str, str]:
    """Returns the field names of the coefficients and of the render."""
    prefix = f"x{scale}_mirrored" if mirror else f"x{scale}"
    return f"{prefix}_coefficients.npy", f"{prefix}_render.png"


def shot_fields(scale: int, number: int) -> tuple[str, str]:
    """Returns the same two names, for the prior that was read from one of a face's shots."""
    return f"x{scale}_shot{number}_coefficients.npy", f"x{scale}_shot{number}_render.png"


def stored_shot(key: str, scale: int, number: int) -> tuple[Shot, bool]:
    """The camera of one of a face's shots, and whether it saw the mirror image."""
    rng = rng_for("shot", key, scale, number)
    return training_shot(scale, rng), bool(rng.random() < 0.5)


def load_example(priors: Shards, scale: int, index: int, mirror: bool = False) -> Batch:
    """Images stay 8-bit here. `network_inputs` converts a whole batch, on the device."""
    coefficients, rendered = prior_fields(scale, mirror)
    images = {"small": priors.image(index, small_field(scale)), "face": priors.image(index)}
    if mirror:
        images = {name: np.asarray(cv2.flip(image, 1), np.uint8) for name, image in images.items()}
    return {
        "coefficients": torch.from_numpy(priors.array(index, coefficients)),
        "render": torch.from_numpy(priors.image(index, rendered)),
        **{name: torch.from_numpy(image) for name, image in images.items()},
    }


def translate(
    image: Pixels, right: float, down: float, border: int = cv2.BORDER_CONSTANT
) -> Pixels:
    """The default border is black, which is a render's background."""
    matrix = np.array([[1, 0, right], [0, 1, down]], np.float64)
    return np.asarray(
        cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=border), np.uint8
    )


def network_inputs(batch: Batch) -> tuple[Tensor, Tensor]:
    """Returns a batch's small faces and their priors."""
    coefficients = Coefficients.from_vector(batch["coefficients"])
    return from_uint8(batch["small"]), assemble_prior(coefficients, from_uint8(batch["render"]))
