"""Crops through a trained Gformer."""

from collections.abc import Sequence

import torch

from models.iris.gformer import Gformer
from pipeline.data.images import Pixels
from pipeline.data.tensors import to_images
from pipeline.iris.examples import as_input
from pipeline.training.device import Device

BATCH_SIZE = 8


@torch.no_grad()
def restore_crops(network: Gformer, device: Device, crops: Sequence[Pixels]) -> list[Pixels]:
    batch = torch.stack([as_input(crop, network.config.prior.channels) for crop in crops])
    with device.autocast():
        parts = [network(part.to(device.device)) for part in batch.split(BATCH_SIZE)]
    return to_images(torch.cat(parts).mean(dim=1, keepdim=True))
