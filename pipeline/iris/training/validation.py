"""The curves of a restorer's training: recognition under the evaluation's camera conditions."""

from functools import cached_property
from itertools import cycle

import torch
from torch import nn

from biorestore.images.pixels import Pixels, resize, tile
from biorestore.iris.geometry import blank_outside, crop_box, crop_iris
from biorestore.iris.matchers.iris_code import IrisCode, encode_frame, hamming_distances
from pipeline.data.manifest import sample_per_eye
from pipeline.data.shards import Shards
from pipeline.iris.cameras import BLURRED_CONDITIONS
from pipeline.iris.datasets.frames import read_frame
from pipeline.iris.networks import Network
from pipeline.metrics.psnr import mean_psnr
from pipeline.metrics.verification import (
    FAR_TARGETS,
    VerificationProtocol,
    accepts,
    threshold_at_far,
)
from pipeline.training.device import Device
from pipeline.training.task import Validation
from pipeline.training.tensors import grey_to_tensor, to_images

_EYES, _IMAGES_PER_EYE, _IMAGES_SHOWN = 24, 3, 6


class RecognitionProbes:
    """Validation people's frames, each in one condition, cropped around the clean frame's iris."""

    def __init__(self, shards: Shards, network: Network, window_radii: float) -> None:
        self.shards, self.config, self.window_radii = shards, network.config, window_radii
        self.indices = sample_per_eye(shards.rows, _IMAGES_PER_EYE, _EYES)

    def score(self, network: nn.Module, device: Device) -> Validation:
        clean, degraded = self._crops
        batch = torch.stack([grey_to_tensor(crop, self.config.prior.channels) for crop in degraded])
        output = torch.cat([network(part.to(device.device)) for part in batch.split(4)])
        restored = to_images(output.mean(dim=1, keepdim=True))
        metrics = {
            "val/psnr": mean_psnr(restored, clean),
            "val/psnr_of_input": mean_psnr(degraded, clean),
            **self._recognition(restored),
            **{f"{name}_of_input": value for name, value in self._recognition_of_input.items()},
        }
        rows = [images[:_IMAGES_SHOWN] for images in (degraded, restored, clean)]
        return Validation(metrics, tile(rows))

    @cached_property
    def _crops(self) -> tuple[list[Pixels], list[Pixels]]:
        """The clean crops, and the degraded ones."""
        crops: tuple[list[Pixels], list[Pixels]] = [], []
        for index, condition in zip(self.indices, cycle(BLURRED_CONDITIONS), strict=False):
            frame, iris = read_frame(self.shards, index, self.window_radii)
            captured = condition.capture(frame, iris, self.shards.rows[index].key)
            box = crop_box(iris, self.window_radii)
            for images, image in zip(
                crops, (frame, resize(captured, *frame.shape[::-1])), strict=True
            ):
                crop = crop_iris(image, iris, self.window_radii, self.config.prior.image_size)[0]
                images.append(
                    blank_outside(crop, box, frame) if self.config.deconvolution else crop
                )
        return crops

    @cached_property
    def _gallery(self) -> list[IrisCode | None]:
        return [encode_frame(self.shards.image(index)) for index in self.indices]

    @cached_property
    def _recognition_of_input(self) -> dict[str, float]:
        return self._recognition(self._crops[1])

    def _recognition(self, probes: list[Pixels]) -> dict[str, float]:
        """Nothing, unless there are both genuine and impostor pairs."""
        rows = [self.shards.rows[index] for index in self.indices]
        protocol = VerificationProtocol(rows, rows)
        if not (protocol.genuine.any() and protocol.impostor.any()):
            return {}
        distances = hamming_distances(list(map(encode_frame, probes)), self._gallery)
        threshold = threshold_at_far(distances[protocol.impostor], FAR_TARGETS["tar_at_far_0_001"])
        return {"val/tar": float(accepts(distances[protocol.genuine], threshold).mean())}
