from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from models.face.mesh.coefficients import COUNT, Coefficients
from models.face.sam3d import SAM3D, SAM3DConfig, assemble_prior


@pytest.mark.parametrize(
    ("scale", "upsampler", "residual"), [(4, "nearest", False), (8, "shuffle", True)]
)
def test_it_learns_what_only_the_prior_can_tell_it(scale, upsampler, residual):
    torch.manual_seed(0)
    network = SAM3D(SAM3DConfig(scale, 16, 16, 1, 1, upsampler, residual))
    low_res, prior = torch.zeros(2, 3, 4, 4), torch.arange(2.0).view(2, 1, 1, 1).expand(2, 7, 4, 4)
    faces = F.interpolate(prior[:, :3], scale_factor=scale) - 0.5
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(100):
        loss = F.mse_loss(network(low_res, prior), faces)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.02  # Blind to the prior, it couldn't get below 0.25.


def test_the_prior_is_four_padded_squares_and_the_render():
    face = Coefficients.from_vector(torch.ones(1, COUNT))
    prior = assemble_prior(face, torch.zeros(1, 3, 16, 16))[0]
    assert prior[:4].sum((1, 2)).tolist() == pytest.approx([80, 64, 80, 15])
    assert prior[1, :8, :8].all()
    assert (prior[4:] == 0.5).all()


def test_the_mirror_average_treats_left_and_right_alike_and_only_once_trained():
    torch.manual_seed(0)
    config = SAM3DConfig(4, 16, 16, 1, 1, "shuffle", False, mirror_average=True)
    both, single = SAM3D(config), SAM3D(replace(config, mirror_average=False)).eval()
    single.load_state_dict(both.state_dict())
    face = Coefficients.from_vector(torch.randn(1, COUNT))
    low_res, rendered = torch.randn(2, 1, 3, 16, 16)
    given = low_res, assemble_prior(face, rendered)
    mirrored = low_res.flip(3), assemble_prior(face, rendered.flip(3))
    assert both(*given).equal(single(*given))
    assert not single(*given).allclose(single(*mirrored).flip(3), atol=1e-3)
    assert both.eval()(*given).equal((single(*given) + single(*mirrored).flip(3)) / 2)
