import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from sklearn.metrics.pairwise import polynomial_kernel

from pipeline.metrics.kid import KernelInceptionDistance


@pytest.fixture
def kid(monkeypatch):
    """A random ResNet-18 stands in for the download."""
    monkeypatch.setattr("pipeline.metrics.kid.load_backbone", timm.create_model)
    torch.manual_seed(0)
    return KernelInceptionDistance()


def noise_images(count):
    return torch.rand(count, 1, 32, 32) * 2 - 1


def test_it_is_the_unbiased_mmd_under_a_cubic_kernel_even_in_mixed_precision(kid):
    real, fake = torch.randn(30, 16), torch.randn(30, 16) + 0.5
    within_real, within_fake, between = (
        polynomial_kernel(x.double(), y.double(), degree=3, gamma=1 / 16, coef0=1)
        for x, y in ((real, real), (fake, fake), (real, fake))
    )
    distinct = ~np.eye(30, dtype=bool)
    expected = within_real[distinct].mean() + within_fake[distinct].mean() - 2 * between.mean()
    with torch.autocast("cpu"):
        assert kid(real, fake) == pytest.approx(expected, rel=1e-5)


def test_it_is_near_zero_within_one_distribution_and_larger_between_two(kid):
    real, alike = noise_images(48), noise_images(48)
    blurred = F.avg_pool2d(noise_images(48), 3, stride=1, padding=1)
    near, far = (kid(kid.features(real), kid.features(fake)) for fake in (alike, blurred))
    assert far > 50 * abs(near)


def test_features_are_of_the_displayed_image_with_imagenets_statistics(kid):
    """A generator's output may pass -1..1, and the task puts its modules in training mode."""
    images = 2 * noise_images(4)
    features = kid.train().features(images)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = kid.backbone.eval()(((images / 2 + 0.5).clamp(0, 1) - mean) / std)
    assert features.shape == (4, 512)
    torch.testing.assert_close(features, expected)
