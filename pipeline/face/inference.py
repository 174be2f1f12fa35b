"""A trained face model in PyTorch, as the library's restorer calls it."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from biorestore.face.restoration import FaceRestorer
from biorestore.images.pixels import Pixels
from models.face.mesh.coefficients import Coefficients
from models.face.sam3d import assemble_prior
from models.face.super_resolution import FaceSuperResolver, FaceSuperResolverConfig
from pipeline.training.device import Device
from pipeline.training.model_file import ModelFile
from pipeline.training.tensors import to_batch, to_images
from pipeline.training.weights import load_weights


def load_face_restorer(model: ModelFile, detector: Path | None) -> FaceRestorer:
    network = load_weights(model.file, FaceSuperResolver, FaceSuperResolverConfig)
    return FaceRestorer(TorchFaceNetwork(network, Device.deterministic()), detector)


class TorchFaceNetwork:
    """Implements the library's `FaceNetwork`."""

    def __init__(self, network: FaceSuperResolver, device: Device) -> None:
        self.module, self.device = device.place(network), device.device
        self.scale = network.config.sam3d.scale

    @torch.no_grad()
    def render_prior(self, aligned: Pixels, size: int) -> tuple[NDArray[np.float32], Pixels]:
        face = self.module.prior.regressor(self._as_batch(aligned))
        return face.as_vector()[0].cpu().numpy(), to_images(self.module.prior.draw(face, size))[0]

    @torch.no_grad()
    def super_resolve(
        self, image: Pixels, coefficients: NDArray[np.float32], render: Pixels
    ) -> Pixels:
        face = Coefficients.from_vector(torch.from_numpy(coefficients)[None].to(self.device))
        prior = assemble_prior(face, self._as_batch(render))
        return to_images(self.module.sam3d(self._as_batch(image), prior))[0]

    def _as_batch(self, image: Pixels) -> torch.Tensor:
        return to_batch([image]).to(self.device)
