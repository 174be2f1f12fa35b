import numpy as np
import pytest
import torch
from torchmetrics.functional.image import peak_signal_noise_ratio

from pipeline.metrics.psnr import luma, psnr


def test_psnr_agrees_with_torchmetrics():
    pair = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    expected = peak_signal_noise_ratio(*torch.tensor(pair).float(), 255)
    assert psnr(*pair) == pytest.approx(expected.item(), abs=1e-4)


def test_luma_has_studio_range():
    assert luma(np.array([[[0, 0, 0], [255, 255, 255]]], np.uint8))[0] == pytest.approx([16, 235])
