import pytest
import timm
import torch
from torch import nn

from models.imagenet import imagenet_normalize
from models.iris.losses import PathLengthPenalty, PerceptualLoss, r1_penalty


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_r1_of_a_linear_critic_is_half_its_squared_weight():
    critic = nn.Sequential(nn.Flatten(), nn.Linear(16, 1))
    expected = critic[1].weight.square().sum() / 2
    torch.testing.assert_close(r1_penalty(critic, torch.randn(3, 1, 4, 4)), expected)


def test_path_length_settles_at_a_linear_generators_gain():
    penalty, latents = PathLengthPenalty(), torch.randn(4, 1, 1024, requires_grad=True)
    for _ in range(600):
        value = penalty(lambda latents: 3 * latents.view(-1, 1, 32, 32), latents)
    assert penalty.mean_length.item() == pytest.approx(3, rel=0.02)
    assert value < 0.02


def test_perceptual_features_are_vgg_19s_named_layers_before_relu():
    with torch.device("meta"):
        vgg = timm.create_model("vgg19").features
    assert PerceptualLoss(vgg).taps == [2, 7, 16, 25, 34]
    for layer in vgg.to_empty(device="cpu"):
        getattr(layer, "reset_parameters", lambda: None)()
    loss, images = PerceptualLoss(vgg), torch.rand(2, 1, 32, 32)
    torch.testing.assert_close(
        loss.features(images)[0], vgg[:3](imagenet_normalize(images)).flatten(2).mT
    )
    assert sum(loss(images, images)) == 0 < min(loss(images, images.flip(0)))


def test_imagenet_normalize_gives_the_known_values_for_grey_and_rgb():
    black, white = [-2.1179, -2.0357, -1.8044], [2.2489, 2.4286, 2.64]
    grey = imagenet_normalize(torch.tensor([-1.0, 1]).view(2, 1, 1, 1))
    assert grey.flatten().tolist() == pytest.approx(black + white, abs=1e-4)
    red = imagenet_normalize(torch.tensor([1.0, -1, -1]).view(1, 3, 1, 1))
    assert red.flatten().tolist() == pytest.approx(white[:1] + black[1:], abs=1e-4)
