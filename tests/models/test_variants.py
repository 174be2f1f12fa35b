"""Every network that a study compares."""

import pytest
import torch
import torch.nn.functional as F

from models.face import baselines as face
from models.face.sam3d import SAM3DConfig
from models.face.super_resolution import build_network
from models.iris import baselines as iris
from models.iris.gformer import Gformer, GformerConfig
from models.iris.stylegan2 import StyleGAN2Config
from models.iris.transformer import TransformerBlock
from pipeline.training.optimizers import Muon

PRIOR = StyleGAN2Config([16, 16], latent_size=8, mapping_layers=1, channels=1, patch=2)
RESTORERS = {
    **{name: (iris.Baseline, iris.BaselineConfig(name, PRIOR, True)) for name in iris.BODIES},
    "convolutions": (Gformer, GformerConfig(PRIOR, [16, 16], [1], True, transformer=False)),
    "whole": (Gformer, GformerConfig(PRIOR, [16, 16], [1], True, steering="whole")),
    "sum": (Gformer, GformerConfig(PRIOR, [16, 16], [1], True, steering="sum")),
}


def error_after_training(network, inputs, target):
    optimizer = Muon(network.parameters(), 3e-3, (0.9, 0.99))
    for _ in range(60):
        loss = F.mse_loss(network(*inputs), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


@pytest.mark.parametrize("name", RESTORERS)
def test_a_restorer_starts_as_the_identity_and_learns(name):
    torch.manual_seed(0)
    build, config = RESTORERS[name]
    network, clean = build(config), F.interpolate(torch.rand(2, 1, 8, 8) - 0.5, 16, mode="bilinear")
    degraded = F.avg_pool2d(clean, 5, 1, 2)
    assert network(degraded).equal(degraded)
    assert error_after_training(network, [degraded], clean) < 0.5 * F.mse_loss(degraded, clean)


def test_each_ablation_takes_its_part_away():
    networks = {
        name: build(config) for name, (build, config) in RESTORERS.items() if build is Gformer
    }
    assert not any(isinstance(m, TransformerBlock) for m in networks["convolutions"].modules())
    x = torch.randn(1, 16, 8, 8)
    split, whole, summed = (network.modulators[0](x) for network in networks.values())
    assert (split.shift.shape[1], whole.shift.shape[1]) == (8, 16)
    assert summed(x).equal(x + summed.shift)


@pytest.mark.parametrize("with_prior", [True, False])
@pytest.mark.parametrize("name", ["sam3d", *face.BODIES])
def test_a_face_network_learns_from_the_prior_only_if_it_is_given_it(name, with_prior):
    torch.manual_seed(0)
    network = build_network(SAM3DConfig(4, 16, 16, 1, 1, "shuffle", True, name, with_prior))
    low_res, prior = torch.zeros(2, 3, 4, 4), torch.arange(2.0).view(2, 1, 1, 1).expand(2, 7, 4, 4)
    faces = F.interpolate(prior[:, :3], scale_factor=4) - 0.5
    error = error_after_training(network, [low_res, prior], faces)
    assert error < 0.1 if with_prior else error >= 0.2499


@pytest.mark.parametrize(("name", "millions"), [("srcnn", 0.1), ("vdsr", 0.67), ("rcan", 15.6)])
def test_under_the_papers_recipe_a_baseline_has_its_published_size(name, millions):
    with torch.device("meta"):
        network = build_network(SAM3DConfig(4, 64, 128, 8, 32, "nearest", False, name))
        high_res = network(torch.zeros(1, 3, 32, 32), torch.zeros(1, 7, 32, 32))
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.07)
    assert high_res.shape == (1, 3, 128, 128)
