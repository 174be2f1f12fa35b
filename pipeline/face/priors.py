"""Stage `face_priors`: coefficients and rendered priors, from the small image only, in shards."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from models.face.enlarger import PriorRenderer
from models.face.mesh.morphable import MorphableConfig, MorphableModel
from models.face.regressor import Regressor, RegressorConfig
from pipeline import paths
from pipeline.data.images import Pixels, resize, to_png
from pipeline.data.manifest import Manifest, Row
from pipeline.data.shards import Fields, Shards, to_npy, write_shards
from pipeline.data.splits import SPLITS
from pipeline.data.tensors import to_batch, to_images
from pipeline.face.params import FACE_SIZE, SCALES, FacePriors
from pipeline.face.prior_shards import prior_fields, small_field
from pipeline.progress import track
from pipeline.stage import Stage
from pipeline.training.device import Device
from pipeline.training.weights import load_weights

BATCH_SIZE = 32


def run(stage: Stage) -> None:
    maker = PriorMaker(load_prior_renderer(stage.params(FacePriors)))
    aligned = Manifest.read(paths.ALIGNED_FACES)
    samples = track(_samples(maker), "Rendering priors", len(aligned.kept()))
    manifest = write_shards(paths.FACE_PRIORS, samples, aligned.is_sample)
    rows = sorted(manifest.rows + aligned.left_out(), key=lambda row: row.source)
    replace(manifest, rows=rows).write(paths.FACE_PRIORS)


def load_prior_renderer(params: FacePriors) -> PriorRenderer:
    return PriorRenderer(
        load_weights(paths.weights("face_regressor"), Regressor, RegressorConfig),
        load_weights(paths.weights("face_morphable"), MorphableModel, MorphableConfig),
        params.render_size,
    )


class PriorMaker:
    def __init__(self, renderer: PriorRenderer) -> None:
        self.device = Device.best()
        self.renderer = self.device.place(renderer)

    @torch.no_grad()
    def __call__(self, smalls: list[Pixels]) -> tuple[Tensor, list[Pixels]]:
        """Coefficients (batch, 239), and renders of the small images' own size."""
        with self.device.autocast():
            face, drawn = self.renderer(to_batch(smalls).to(self.device.device))
        return face.as_vector().cpu(), to_images(drawn)


def fields_for(faces: list[Pixels], maker: PriorMaker) -> list[Fields]:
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


def _samples(maker: PriorMaker) -> Iterator[tuple[Row, Fields]]:
    for split in SPLITS:
        faces = Shards(paths.ALIGNED_FACES, split)
        for indices in faces.batches(BATCH_SIZE):
            fields = fields_for([faces.image(index) for index in indices], maker)
            yield from zip((faces.rows[index] for index in indices), fields, strict=True)
