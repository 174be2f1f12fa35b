"""A trained iris model in PyTorch, as the library's restorer and the evaluation call it."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from biorestore.images.pixels import Pixels
from biorestore.iris.quality import QualityLimits
from biorestore.iris.restoration import IrisRestorer, OutputForm
from models.iris.gformer import Gformer
from pipeline.iris.networks import Network, load_network
from pipeline.training.cuda_graphs import Graphed
from pipeline.training.device import Device
from pipeline.training.model_file import ModelFile
from pipeline.training.tensors import grey_to_tensor, to_images


def load_iris_restorer(model: ModelFile, form: OutputForm = "frame") -> IrisRestorer:
    network = load_network(model.file)
    model.require_limits()
    limits = QualityLimits(**model.metadata.limits)
    return CropRestorer(network, Device.deterministic()).for_frames(limits, form)


class CropRestorer:
    """Implements the library's `CropNetwork`, on a copy of the network with constants folded."""

    def __init__(self, network: Network, device: Device) -> None:
        self.network, self.device = device.place(copy.deepcopy(network)).fold(device.dtype), device
        self.batch_size = 32 if device.device.type == "cuda" else 4
        self._run_one = Graphed(self._run)

    @torch.inference_mode()
    def __call__(self, crops: Sequence[Pixels]) -> list[Pixels]:
        channels = self.network.config.prior.channels
        batch = torch.stack([grey_to_tensor(crop, channels) for crop in crops]).to(
            self.device.device
        )
        run = self._run_one if len(batch) == 1 else self._run
        return to_images(torch.cat([run(part) for part in batch.split(self.batch_size)]))

    def _run(self, batch: Tensor) -> Tensor:
        with self.device.autocast(cache=False):  # A CUDA graph can't keep the cached casts.
            return self.network(batch).mean(dim=1, keepdim=True)

    def for_frames(self, limits: QualityLimits, form: OutputForm = "frame") -> IrisRestorer:
        config = self.network.config
        return IrisRestorer(self, config.prior.image_size, limits, form, bool(config.deconvolution))

    @torch.inference_mode()
    def prior_samples(self, count: int) -> list[Pixels]:
        """The same unconditioned samples of the prior on every call. A baseline has none."""
        if not isinstance(self.network, Gformer):
            return []
        prior, seeded = self.network.prior, torch.Generator().manual_seed(0)
        noise = torch.randn(count, prior.config.latent_size, generator=seeded).to(
            self.device.device
        )
        with self.device.autocast():
            parts = [prior(prior.map(part)) for part in noise.split(self.batch_size)]
        return to_images(torch.cat(parts).mean(dim=1, keepdim=True))
