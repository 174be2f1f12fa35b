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
    def __call__(self, smalls: list[Pixels]) -> tuple[Tensor, list[Pixels]]:
        """Coefficients (batch, 239), and renders of the small images' own size."""
        with self.device.autocast():
            face, drawn = self.renderer(to_batch(smalls).to(self.device.device))
        return face.as_vector().cpu(), to_images(drawn)


def prior_samples(faces: list[Pixels], maker: PriorEstimator) -> list[Fields]:
    """A mirrored face needs coefficients of its own, so both orientations are stored."""
    samples = [{"png": to_png(face)} for face in faces]
    for scale in SCALES:
        smalls = [resize(face, FACE_SIZE // scale) for face in faces]
        for sample, small in zip(samples, smalls, strict=True):
            sample[small_field(scale)] = to_png(small)
        for mirror in (False, True):
            names = prior_fields(scale, mirror)
            made = maker([np.fliplr(small) if mirror else small for small in smalls])
            for sample, vector, drawn in zip(samples, *made, strict=True):
                sample.update(zip(names, (to_npy(vector.numpy()), to_png(drawn)), strict=True))
    return samples
