"""Crops through a trained restorer."""

import copy
from collections.abc import Sequence

import torch

from models.iris.gformer import Gformer
from pipeline.data.images import Pixels
from pipeline.data.tensors import to_images
from pipeline.iris.examples import as_input
from pipeline.iris.networks import Network
from pipeline.training.device import Device


class CropRestorer:
    """Works on a folded copy of the network."""

    def __init__(self, network: Network, device: Device) -> None:
        self.network, self.device = device.place(copy.deepcopy(network)).fold(device.dtype), device
        self.batch_size = 32 if device.device.type == "cuda" else 4

    @torch.inference_mode()
    def __call__(self, crops: Sequence[Pixels]) -> list[Pixels]:
        channels = self.network.config.prior.channels
        batch = torch.stack([as_input(crop, channels) for crop in crops]).to(self.device.device)
        with self.device.autocast():
            parts = [self.network(part) for part in batch.split(self.batch_size)]
        return to_images(torch.cat(parts).mean(dim=1, keepdim=True))

    @torch.inference_mode()
    def prior_samples(self, count: int) -> list[Pixels]:
        """What its prior draws unsteered, the same each time. A baseline has none."""
        if not isinstance(self.network, Gformer):
            return []
        prior, fixed = self.network.prior, torch.Generator().manual_seed(0)
        noise = torch.randn(count, prior.config.latent_size, generator=fixed).to(self.device.device)
        with self.device.autocast():
            parts = [prior(prior.map(part)) for part in noise.split(self.batch_size)]
        return to_images(torch.cat(parts).mean(dim=1, keepdim=True))
