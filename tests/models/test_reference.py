"""The fast layers give the reference layers' results, gradients and second derivatives."""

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


def latents(generator):
    return generator.map(torch.randn(2, 8))


def gformer(residual=False):
    return Gformer(GformerConfig(PRIOR, [16, 16, 8], [1, 2], residual))


CASES = {
    "generator": (lambda: Generator(PRIOR), lambda net: net(latents(net))),
    "path length": (lambda: Generator(PRIOR), lambda net: PathLengthPenalty()(net, latents(net))),
    "discriminator": (lambda: Discriminator(PRIOR), lambda net: net(images())),
    "r1": (lambda: Discriminator(PRIOR), lambda net: r1_penalty(net, images())),
    "gformer": (gformer, lambda net: net(images())),
    "residual gformer": (lambda: gformer(residual=True), lambda net: net(images())),
    "sam3d": (
        lambda: SAM3D(SAM3DConfig(4, 16, 8, 1, 1, "nearest", False)),
        lambda net: net(images(), images(7)),
    ),
}


def perturbed(build):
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


def error(fast, reference):
    return (fast - reference).norm() / reference.norm()


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.15)])
@pytest.mark.parametrize("case", CASES)
def test_fast_layers_equal_the_reference(case, bf16, tolerance):
    build, run = CASES[case]
    network = perturbed(build)
    expected = result_and_gradient(as_reference(copy.deepcopy(network)), run)
    actual = result_and_gradient(Device(CPU, bf16).place(network), run, bf16)
    assert max(map(error, actual, expected)) < tolerance


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_folding_keeps_the_result(bf16, tolerance):
    network, degraded, device = perturbed(gformer).eval(), images(), Device(CPU, bf16)
    expected = as_reference(copy.deepcopy(network))(degraded)
    with device.autocast():
        assert error(device.place(network).fold(device.dtype)(degraded), expected) < tolerance


def test_the_reference_has_a_group_a_sample_and_blurs_plane_by_plane():
    with torch.profiler.profile(record_shapes=True) as profile:
        as_reference(gformer())(images())
    shapes = [event.input_shapes[:2] for event in profile.events() if event.name == "aten::conv2d"]
    assert [[1, 16, 16, 16], [16, 8, 3, 3]] in shapes
    assert [[16, 1, 19, 19], [1, 1, 4, 4]] in shapes


@pytest.mark.parametrize("case", ["path length", "r1"])
def test_a_penalty_runs_no_convolution_with_a_kernel_as_large_as_the_image(case):
    build, run = CASES[case]
    with torch.profiler.profile(record_shapes=True) as profile:
        result_and_gradient(perturbed(build), run)
    convolutions = [event for event in profile.events() if event.name == "aten::convolution"]
    assert max(event.input_shapes[1][-1] for event in convolutions) == 4  # The blur's.
