import pytest
import torch
from torch import nn

from pipeline.training.optimizers import Muon, adam, update_ema


@pytest.mark.parametrize(("inputs", "outputs", "kernel"), [(16, 32, 3), (16, 64, 1)])
def test_muon_moves_a_convolution_as_pytorchs_muon_moves_the_matrix(inputs, outputs, kernel):
    torch.manual_seed(0)
    layer = nn.Conv2d(inputs, outputs, kernel)
    start, bias = layer.weight.detach().clone(), nn.Parameter(layer.bias.detach().clone())
    matrix = nn.Parameter(start.flatten(1).clone())
    optimizers = (
        Muon(layer.parameters(), 0.01, (0.9, 0.999)),
        torch.optim.Muon([matrix], 0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        adam([bias], 0.01),
    )
    for _ in range(3):
        layer.weight.grad, layer.bias.grad = torch.randn_like(start), torch.randn_like(bias)
        matrix.grad, bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    moved = (layer.weight - start).flatten(1)
    assert (moved - (matrix - start.flatten(1))).norm() < 0.05 * moved.norm()  # PyTorch's is bf16.
    torch.testing.assert_close(layer.bias, bias)


@pytest.mark.parametrize(("step", "expected"), [(0, 10.0), (8, 6.0), (10_000, 1.1)])
def test_the_ema_follows_closely_at_first_and_skips_frozen_weights(step, expected):
    """From 1 towards 11, at decays of 1/10, 9/18 and the full 0.99."""
    ema, network = nn.Linear(1, 1).requires_grad_(False), nn.Linear(1, 1)
    for module, value in ((ema, 1), (network, 11)):
        for parameter in module.parameters():
            nn.init.constant_(parameter, value)
    network.bias.requires_grad_(False)
    update_ema(ema, network, 0.99, step)
    assert (ema.weight.item(), ema.bias.item()) == pytest.approx((expected, 1))
    assert network.weight.item() == 11
