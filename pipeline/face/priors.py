"""Estimates and renders the 3D prior of small faces."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from biorestore.face.alignment import FACE_SIZE
from biorestore.images.pixels import Pixels, resize, to_png
from models.face.mesh.morphable import MorphableConfig, MorphableModel
from models.face.regressor import Regressor, RegressorConfig
from models.face.super_resolution import PriorRenderer
from pipeline.core import paths
from pipeline.core.seeds import rng_for
from pipeline.data.shards import Fields, to_npy
from pipeline.face.datasets.prior_shards import prior_fields, shot_fields, small_field, stored_shot
from pipeline.face.params import SCALES, FacePriorsParams
from pipeline.training.device import Device
from pipeline.training.tensors import to_batch, to_images
from pipeline.training.weights import load_weights

BATCH_SIZE = 32


def load_prior_renderer(params: FacePriorsParams) -> PriorRenderer:
    return PriorRenderer(
        load_weights(paths.weights("face_regressor"), Regressor, RegressorConfig),
        load_weights(paths.weights("face_morphable"), MorphableModel, MorphableConfig),
        params.render_size,
    )


class PriorEstimator:
    def __init__(self, renderer: PriorRenderer) -> None:
        self.device = Device.deterministic()
        self.renderer = self.device.place(renderer)

    @torch.no_grad()
    def __call__(self, small_faces: list[Pixels], size: int) -> tuple[Tensor, list[Pixels]]:
        """Returns coefficients, (batch, 239), and renders of the same size as each small face.

        The regressor reads each face at `size` pixels, as it does in `restore`.
        """
        inputs = to_batch([resize(small, size) for small in small_faces]).to(self.device.device)
        with self.device.autocast():
            coefficients = self.renderer.regressor(inputs)
            renders = self.renderer.draw(coefficients, self.renderer.render_size)
        sized = (
            F.adaptive_avg_pool2d(render[None], len(small))
            for render, small in zip(renders, small_faces, strict=True)
        )
        return coefficients.as_vector().cpu(), [to_images(render)[0] for render in sized]


def prior_samples(faces: dict[str, Pixels], estimator: PriorEstimator, shots: int) -> list[Fields]:
    """Returns the shard fields of each face, which is given under its key.

    Each small image needs its own prior: the clean reduction, its mirror image, and every shot.
    """
    samples = [{"png": to_png(face)} for face in faces.values()]

    def add_priors(names: tuple[str, str], small_faces: list[Pixels], scale: int) -> None:
        estimates = estimator(small_faces, FACE_SIZE // scale)
        for sample, vector, rendered in zip(samples, *estimates, strict=True):
            sample.update(zip(names, (to_npy(vector.numpy()), to_png(rendered)), strict=True))

    for scale in SCALES:
        reduced = [resize(face, FACE_SIZE // scale) for face in faces.values()]
        for sample, small in zip(samples, reduced, strict=True):
            sample[small_field(scale)] = to_png(small)
        add_priors(prior_fields(scale, mirror=False), reduced, scale)
        add_priors(prior_fields(scale, mirror=True), [np.fliplr(one) for one in reduced], scale)
        for number in range(shots):
            captured = [_capture(face, key, scale, number) for key, face in faces.items()]
            add_priors(shot_fields(scale, number), captured, scale)
    return samples


def _capture(face: Pixels, key: str, scale: int, number: int) -> Pixels:
    shot, mirror = stored_shot(key, scale, number)
    return shot.capture(np.fliplr(face) if mirror else face, rng_for("noise", key, scale, number))
