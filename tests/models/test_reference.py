"""The fast layers give the plain ones' results, gradients and second derivatives."""

import copy

import pytest
import torch

from models.face.sam3d import SAM3D, SAM3DConfig
from models.iris.gformer import Gformer, GformerConfig
from models.iris.losses import PathLengthPenalty, r1_penalty
from models.iris.stylegan2 import Discriminator, Generator, StyleGAN2Config
from models.reference import as_reference
from pipeline.training.device import Device

PRIOR = StyleGAN2Config([16, 16, 8], latent_size=8, mapping_layers=1, channels=3, patch=1)
CPU = torch.device("cpu")


def images(channels=3):
    return torch.randn(2, channels, 16, 16)


def drawn(generator):
    return generator.map(torch.randn(2, 8))


def gformer(residual=False):
    return Gformer(GformerConfig(PRIOR, [16, 16, 8], [1, 2], residual))


CASES = {
    "generator": (lambda: Generator(PRIOR), lambda net: net(drawn(net))),
    "path length": (lambda: Generator(PRIOR), lambda net: PathLengthPenalty()(net, drawn(net))),
    "discriminator": (lambda: Discriminator(PRIOR), lambda net: net(images())),
    "r1": (lambda: Discriminator(PRIOR), lambda net: r1_penalty(net, images())),
    "gformer": (gformer, lambda net: net(images())),
    "residual gformer": (lambda: gformer(residual=True), lambda net: net(images())),
    "sam3d": (
        lambda: SAM3D(SAM3DConfig(4, 16, 8, 1, 1, "nearest", False)),
        lambda net: net(images(), images(7)),
    ),
}


def shaken(build):
    """Biases, noise strengths and temperatures start at values that would hide a mistake."""
    torch.manual_seed(0)
    network = build()
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return network


def result_and_gradient(network, run, bf16=False):
    torch.manual_seed(1)
    with Device(CPU, bf16).autocast():
        result = run(network).float()
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    direction = torch.randn(result.shape)
    gradients = torch.autograd.grad(result, trained, direction, materialize_grads=True)
    return result, torch.cat([gradient.flatten() for gradient in gradients])


def error(ours, plain):
    return (ours - plain).norm() / plain.norm()


@pytest.mark.parametrize(("bf16", "rounding"), [(False, 1e-4), (True, 0.15)])
@pytest.mark.parametrize("case", CASES)
def test_fast_equals_plain(case, bf16, rounding):
    build, run = CASES[case]
    network = shaken(build)
    expected = result_and_gradient(as_reference(copy.deepcopy(network)), run)
    found = result_and_gradient(Device(CPU, bf16).place(network), run, bf16)
    assert max(map(error, found, expected)) < rounding


@pytest.mark.parametrize(("bf16", "rounding"), [(False, 1e-5), (True, 0.03)])
def test_folding_keeps_the_result(bf16, rounding):
    network, degraded, device = shaken(gformer).eval(), images(), Device(CPU, bf16)
    expected = as_reference(copy.deepcopy(network))(degraded)
    with device.autocast():
        assert error(device.place(network).fold(device.dtype)(degraded), expected) < rounding


def test_the_plain_form_has_a_group_a_sample_and_blurs_plane_by_plane():
    with torch.profiler.profile(record_shapes=True) as profile:
        as_reference(gformer())(images())
    shapes = [event.input_shapes[:2] for event in profile.events() if event.name == "aten::conv2d"]
    assert [[1, 16, 16, 16], [16, 8, 3, 3]] in shapes
    assert [[16, 1, 19, 19], [1, 1, 4, 4]] in shapes
