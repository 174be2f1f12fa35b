"""Full-reference image quality: PSNR, SSIM and LPIPS, collected over a split."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import lpips
import torch
from torch import nn
from torchmetrics.functional.image import structural_similarity_index_measure

from biorestore.images.pixels import Pixels
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.psnr import luma, psnr
from pipeline.training.backbones import LPIPS_BACKBONE, load_backbone
from pipeline.training.device import Device
from pipeline.training.tensors import to_batch


class FullReferenceMetrics:
    """The scores of one condition, image by image.

    LPIPS is slow, so it scores only the first `lpips_images` images.
    """

    def __init__(self, lpips_images: int) -> None:
        self.scores: dict[str, list[float]] = defaultdict(list)
        self._lpips_images = lpips_images
        self._lpips = _load_lpips() if lpips_images else None

    @torch.no_grad()
    def add(self, images: Sequence[Pixels], references: Sequence[Pixels]) -> None:
        for image, reference in zip(images, references, strict=True):
            self.scores["psnr"].append(psnr(image, reference))
            if image.ndim == 3:
                self.scores["psnr_y"].append(psnr(luma(image), luma(reference)))
            pair = to_batch([image, reference]).to(Device.best().device)
            output, target = ((pair + 1) / 2).split(1)
            ssim = structural_similarity_index_measure(output, target, data_range=1.0)
            assert isinstance(ssim, torch.Tensor)
            self.scores["ssim"].append(ssim.item())
            if self._lpips and len(self.scores["lpips"]) < self._lpips_images:
                self.scores["lpips"].append(
                    self._lpips(*pair.expand(-1, 3, -1, -1).split(1)).item()
                )

    def estimates(self, bootstrap: Bootstrap, people: Sequence[str]) -> dict[str, Estimate]:
        return {
            name: bootstrap.mean(values, people[: len(values)])
            for name, values in self.scores.items()
        }


@cache
def _load_lpips() -> nn.Module:
    """Puts LPIPS's own linear layers on timm's copy of torchvision's VGG-16."""
    vgg = load_backbone(LPIPS_BACKBONE).get_submodule("features").state_dict()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        metric: nn.Module = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    trunk = metric.get_submodule("net")
    trunk.load_state_dict({name: vgg[name.partition(".")[2]] for name in trunk.state_dict()})
    return Device.best().place(metric).eval()
