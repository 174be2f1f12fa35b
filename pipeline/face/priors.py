"""Estimates and renders the 3D prior of small faces."""

import numpy as np
import torch
from torch import Tensor

from biorestore.face.alignment import FACE_SIZE
from biorestore.images.pixels import Pixels, resize, to_png
from models.face.mesh.morphable import MorphableConfig, MorphableModel
from models.face.regressor import Regressor, RegressorConfig
from models.face.super_resolution import PriorRenderer
from pipeline.core import paths
from pipeline.data.shards import Fields, to_npy
from pipeline.face.datasets.prior_shards import prior_fields, small_field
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
        self.device = Device.best()
        self.renderer = self.device.place(renderer)

    @torch.no_grad()
    def __call__(self, small_faces: list[Pixels]) -> tuple[Tensor, list[Pixels]]:
        """Returns coefficients, (batch, 239), and renders of the same size as the small faces."""
        with self.device.autocast():
            coefficients, rendered = self.renderer(to_batch(small_faces).to(self.device.device))
        return coefficients.as_vector().cpu(), to_images(rendered)


def prior_samples(faces: list[Pixels], estimator: PriorEstimator) -> list[Fields]:
    """Returns each face's shard fields. A mirrored face needs its own prior, so both are stored."""
    samples = [{"png": to_png(face)} for face in faces]
    for scale in SCALES:
        small_faces = [resize(face, FACE_SIZE // scale) for face in faces]
        for sample, small in zip(samples, small_faces, strict=True):
            sample[small_field(scale)] = to_png(small)
        for mirror in (False, True):
            names = prior_fields(scale, mirror)
            estimates = estimator([np.fliplr(small) if mirror else small for small in small_faces])
            for sample, vector, rendered in zip(samples, *estimates, strict=True):
                sample.update(zip(names, (to_npy(vector.numpy()), to_png(rendered)), strict=True))
    return samples
