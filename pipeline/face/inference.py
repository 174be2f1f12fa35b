"""A trained face model in PyTorch, as the library's restorer calls it."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from biorestore.face.restoration import FaceRestorer
from biorestore.images.pixels import Pixels
from models.face.mesh.coefficients import Coefficients
from models.face.sam3d import Network, assemble_prior
from models.face.super_resolution import FaceSuperResolver, FaceSuperResolverConfig, PriorRenderer
from pipeline.training.device import Device
from pipeline.training.model_file import ModelFile
from pipeline.training.tensors import from_uint8, to_uint8
from pipeline.training.weights import load_weights


def load_face_restorer(model: ModelFile, detector: Path | None) -> FaceRestorer:
    network = load_weights(model.file, FaceSuperResolver, FaceSuperResolverConfig)
    return FaceRestorer(TorchFaceNetwork(network, Device.deterministic()), detector)


class PriorOnPixels(nn.Module):
    """Maps aligned uint8 faces (batch, n, n, 3) to their coefficients, and uint8 renders."""

    def __init__(self, prior: PriorRenderer) -> None:
        super().__init__()
        self.prior = prior

    def forward(self, aligned: Tensor, size: int) -> tuple[Tensor, Tensor]:
        face = self.prior.regressor(from_uint8(aligned))
        return face.as_vector(), to_uint8(self.prior.draw(face, size))


class SAM3DOnPixels(nn.Module):
    """Super-resolves uint8 images (batch, height, width, 3), given what `PriorOnPixels` returns."""

    def __init__(self, sam3d: Network) -> None:
        super().__init__()
        self.sam3d = sam3d

    def forward(self, image: Tensor, coefficients: Tensor, render: Tensor) -> Tensor:
        prior = assemble_prior(Coefficients.from_vector(coefficients), from_uint8(render))
        return to_uint8(self.sam3d(from_uint8(image), prior))


class TorchFaceNetwork:
    """Implements the library's `FaceNetwork`."""

    def __init__(self, network: FaceSuperResolver, device: Device) -> None:
        self.module, self.device = device.place(network), device.device
        self.prior, self.sam3d = PriorOnPixels(network.prior), SAM3DOnPixels(network.sam3d)
        self.scale = network.config.sam3d.scale

    @torch.no_grad()
    def render_prior(self, aligned: Pixels, size: int) -> tuple[NDArray[np.float32], Pixels]:
        coefficients, render = self.prior(self._as_batch(aligned), size)
        return coefficients[0].cpu().numpy(), render[0].contiguous().cpu().numpy()

    @torch.no_grad()
    def super_resolve(
        self, image: Pixels, coefficients: NDArray[np.float32], render: Pixels
    ) -> Pixels:
        restored = self.sam3d(*(self._as_batch(part) for part in (image, coefficients, render)))
        return restored[0].contiguous().cpu().numpy()

    def _as_batch(self, array: ArrayLike) -> Tensor:
        return torch.from_numpy(np.array([array])).to(self.device)
