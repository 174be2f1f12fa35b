"""The fields of the prior shards, and the examples that SAM3D reads from them."""

import numpy as np
import torch

from models.face.mesh.coefficients import Coefficients
from models.face.sam3d import assemble_prior
from pipeline.data.shards import Shards
from pipeline.data.tensors import to_tensor
from pipeline.training.task import Batch


def small_field(scale: int) -> str:
    return f"x{scale}_small.png"


def prior_fields(scale: int, mirror: bool) -> tuple[str, str]:
    """The names of the coefficients and of the render."""
    prefix = f"x{scale}_mirrored" if mirror else f"x{scale}"
    return f"{prefix}_coefficients.npy", f"{prefix}_render.png"


def load_example(priors: Shards, scale: int, index: int, mirror: bool = False) -> Batch:
    coefficients, rendered = prior_fields(scale, mirror)
    face = Coefficients.from_vector(torch.from_numpy(priors.array(index, coefficients))[None])
    images = {"small": priors.image(index, small_field(scale)), "face": priors.image(index)}
    batch = {
        name: to_tensor(np.fliplr(image) if mirror else image) for name, image in images.items()
    }
    return batch | {
        "prior": assemble_prior(face, to_tensor(priors.image(index, rendered))[None])[0]
    }
