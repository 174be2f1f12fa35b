import numpy as np
import pytest
import torch
from torchmetrics.functional.image import peak_signal_noise_ratio

from pipeline.metrics.full_reference import FullReferenceMetrics
from pipeline.metrics.psnr import luma, psnr

ONE, OTHER = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)


def test_psnr_agrees_with_torchmetrics():
    expected = peak_signal_noise_ratio(torch.tensor(ONE).float(), torch.tensor(OTHER).float(), 255)
    assert psnr(ONE, OTHER) == pytest.approx(expected.item(), abs=1e-4)


def test_luma_has_studio_range():
    assert luma(np.array([[[0, 0, 0], [255, 255, 255]]], np.uint8))[0] == pytest.approx([16, 235])


def test_an_untouched_image_scores_best_but_finitely():
    fidelity = FullReferenceMetrics(lpips_images=0)
    fidelity.add([ONE, OTHER], [ONE, ONE])
    assert fidelity.scores["psnr"][0] == pytest.approx(58.9, abs=0.05)
    assert fidelity.scores["ssim"] == pytest.approx([1, 0], abs=0.05)
