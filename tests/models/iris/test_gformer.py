import pytest
import torch
import torch.nn.functional as F

from models.iris.gformer import Gformer, GformerConfig
from models.iris.losses import pyramid_loss
from models.iris.packing import pack
from models.iris.stylegan2 import Generator, Modulation, StyleGAN2Config
from models.iris.transformer import ChannelAttention, GatedFeedForward

PRIOR = StyleGAN2Config([16, 16, 16], latent_size=8, mapping_layers=1, channels=1, patch=1)


def build(residual):
    torch.manual_seed(0)
    network = Gformer(GformerConfig(PRIOR, [16, 16, 16], [1, 2], residual))
    network.adopt_prior(prior := Generator(PRIOR))
    return network, prior


def test_the_high_pass_copy_is_the_image_less_its_local_mean():
    image = torch.rand(2, 1, 16, 16)
    detail = image - F.avg_pool2d(image, 9, 1, 4, count_include_pad=False)
    expected = detail / (2 * detail.abs().mean((1, 2, 3), keepdim=True) + 1e-3)
    torch.testing.assert_close(pack(image, 1, with_detail=True)[:, 1:], expected)


def test_the_channels_that_export_adds_change_nothing(monkeypatch):
    layer, x = GatedFeedForward(8), torch.randn(2, 8, 6, 6)
    expected = layer(x)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.parametrize("residual", [False, True])
def test_it_learns_a_batch_and_leaves_the_prior_frozen(residual):
    network, prior = build(residual)
    clean = F.interpolate(torch.rand(2, 1, 8, 8) * 2 - 1, 16, mode="bilinear")
    degraded = F.avg_pool2d(clean, 5, 1, 2)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(150):
        restored = network.restore(degraded)
        error = F.l1_loss(restored.image, clean)
        optimizer.zero_grad()
        (error + 0.1 * pyramid_loss(restored.pyramid, clean)).backward()
        optimizer.step()
    assert error < 0.5 * F.l1_loss(degraded, clean)
    assert network.to_latents.weight.grad.any()
    torch.testing.assert_close(network.prior.state_dict(), prior.state_dict(), rtol=0, atol=0)


def test_an_image_restores_the_same_alone_in_a_batch_and_nearly_so_in_bf16():
    network, images = build(residual=False)[0].eval(), torch.rand(3, 1, 16, 16)
    together = network(images)
    torch.testing.assert_close(network(images[:1]), together[:1], atol=1e-4, rtol=0)
    with torch.autocast("cpu", torch.bfloat16):
        assert (network(images) - together).std() < 0.05 * together.std()


def test_the_channel_split_sft_leaves_half_the_channels_alone():
    modulation = Modulation(torch.full((1, 2, 1, 1), 2.0), torch.ones(1, 2, 1, 1))
    assert modulation(torch.ones(1, 4, 1, 1)).flatten().tolist() == [1, 1, 3, 3]


def test_attention_is_across_channels():
    layer, x = ChannelAttention(8, heads=2), torch.randn(1, 8, 5, 7)
    query, key, value = torch.stack(layer.query_key_value(x)).reshape(3, 2, 4, 35)
    query, key = F.normalize(query, dim=2), F.normalize(key, dim=2)
    mixed = F.scaled_dot_product_attention(query, key, value, scale=1)
    torch.testing.assert_close(layer(x), layer.project(mixed.reshape(x.shape)))
