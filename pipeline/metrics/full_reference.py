"""Full-reference image quality: PSNR, SSIM and LPIPS, collected over a split."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import cv2
import lpips
import numpy as np
import torch
from torch import nn

from biorestore.images.pixels import Pixels
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.psnr import luma, psnr
from pipeline.training.backbones import LPIPS_BACKBONE, load_backbone
from pipeline.training.device import Device
from pipeline.training.tensors import to_batch

# SSIM's constants, from Wang et al. (2004), for values from 0 to 255.
_WINDOW, _SIGMA, _C1, _C2 = (11, 11), 1.5, (0.01 * 255) ** 2, (0.03 * 255) ** 2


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
            self.scores["ssim"].append(ssim(image, reference))
            if self._lpips and len(self.scores["lpips"]) < self._lpips_images:
                pair = to_batch([image, reference]).to(Device.best().device).expand(-1, 3, -1, -1)
                with _without_tf32():
                    self.scores["lpips"].append(self._lpips(*pair.split(1)).item())

    def estimates(self, bootstrap: Bootstrap, people: Sequence[str]) -> dict[str, Estimate]:
        return {
            name: bootstrap.mean(values, people[: len(values)])
            for name, values in self.scores.items()
        }


def ssim(image: Pixels, reference: Pixels) -> float:
    """The mean over all pixels and channels, with the borders reflected, as in torchmetrics.

    It stays on the CPU: its variances are small differences, which a GPU's TF32 would round away.
    """
    x, y = image.astype(np.float32), reference.astype(np.float32)
    mean_x, mean_y, mean_squares, mean_product = (
        cv2.GaussianBlur(values, _WINDOW, _SIGMA) for values in (x, y, x * x + y * y, x * y)
    )
    squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    luminance = (2 * product + _C1) / (squares + _C1)
    structure = (2 * (mean_product - product) + _C2) / (mean_squares - squares + _C2)
    return float((luminance * structure).mean())


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By default, cuDNN rounds the inputs of a convolution to 10 bits."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


@cache
def _load_lpips() -> nn.Module:
    """Puts LPIPS's own linear layers on timm's copy of torchvision's VGG-16."""
    vgg = load_backbone(LPIPS_BACKBONE).get_submodule("features").state_dict()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        metric: nn.Module = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    trunk = metric.get_submodule("net")
    trunk.load_state_dict({name: vgg[name.partition(".")[2]] for name in trunk.state_dict()})
    return Device.best().place(metric).eval()
