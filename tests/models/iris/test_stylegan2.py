import pytest
import torch
import torch.nn.functional as F
from torch import nn

from models.iris.augment import AdaptiveAugment
from models.iris.layers import Blur, ModulatedConv
from models.iris.stylegan2 import Generator, StyleGAN2Config


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_scaling_activations_equals_modulating_each_samples_weights():
    layer, x, latents = ModulatedConv(4, 6, 8, False), torch.randn(2, 4, 5, 5), torch.randn(2, 8)
    for image, style, output in zip(
        x, layer.style(latents), torch.mul(*layer(x, latents)), strict=True
    ):
        weight = layer.weight * style[:, None, None]
        weight = weight / weight.square().sum((1, 2, 3), keepdim=True).sqrt()
        torch.testing.assert_close(output, F.conv2d(image, weight, padding=1))


def test_blur_is_the_binomial_filter():
    taps = torch.tensor([1.0, 3, 3, 1]) / 8
    torch.testing.assert_close(Blur(1, 3)(torch.ones(1, 1, 1, 1))[0, 0], taps[:, None] * taps)


def test_noise_is_fresh_in_training_and_fixed_outside_it():
    generator = Generator(StyleGAN2Config([8, 8], 8, 2, channels=1, patch=2))
    nn.init.ones_(generator.layers[-1].noise_strength)
    latents = generator.map(torch.randn(1, 8))
    assert not torch.equal(generator(latents), generator(latents))
    assert torch.equal(generator.eval()(latents), generator(latents))


def test_augmentation_rises_with_overfitting_and_falls_without():
    augment, images = AdaptiveAugment(ramp_images=100), torch.randn(10, 1, 16, 16)
    torch.testing.assert_close(augment(images), images)
    for _ in range(5):
        augment.adapt(torch.ones(10))
    assert augment.probability.item() == pytest.approx(0.5)
    assert (augment(images) - images).abs().mean() > 0.3
    augment.adapt(torch.tensor([1.0, -1.0] * 5))
    assert augment.probability < 0.5
