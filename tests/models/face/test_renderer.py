import math

import pytest
import torch

from models.face.mesh.coefficients import COUNT, Coefficients
from models.face.mesh.head import built_in_head
from models.face.mesh.rasteriser import rasterise
from models.face.mesh.renderer import projected_landmarks, render, shading
from models.face.regressor import landmark_loss, photometric_loss
from models.face.texture import fit_pose, principal_components, sample_texture

HEAD = built_in_head()
POSE = torch.tensor([0.1, -0.3, 0.08, 0.05, 0.1, -0.4])


def face(pose=POSE):
    coefficients = Coefficients.from_vector(torch.zeros(1, COUNT))
    coefficients.pose[:] = pose
    return coefficients


def test_the_nearer_triangle_wins_and_values_are_interpolated():
    corners = torch.tensor([[0.0, 0], [0, 8], [8, 0]])
    points, triangles = torch.cat([corners, corners / 2])[None], torch.arange(6).view(2, 3)
    depth = torch.tensor([[5.0, 5, 5, 4, 4, 4]])
    rendered = rasterise(points, depth, triangles, 8).interpolate(
        torch.cat([depth[..., None], points], 2)
    )[0]
    assert rendered[0, 0].tolist() == pytest.approx([4] * 4 + [5] * 4)
    assert rendered[1:, 2, 3].tolist() == pytest.approx([3.5, 2.5])
    assert (rendered[0] > 0).sum() == 36
    assert not len(rasterise(points, depth, triangles.flip(1), 8).pixels)


def test_the_harmonics_are_orthogonal_over_the_sphere():
    torch.manual_seed(0)
    normal = torch.nn.functional.normalize(torch.randn(1, 100_000, 3), dim=2)
    basis = shading(normal.expand(9, -1, -1), torch.eye(9)) - shading(normal, torch.zeros(1, 9))
    unit = torch.nn.functional.normalize(basis[..., 0], dim=1)
    torch.testing.assert_close(unit @ unit.T, torch.eye(9), atol=0.02, rtol=0)


def test_the_camera_has_the_stated_focal_length():
    before, after = (projected_landmarks(HEAD, face(torch.eye(6)[3] * x))[0, 2] for x in (0, 0.1))
    distance = 10 - HEAD.landmarks(HEAD.mean_shape[None])[0, 2, 2].item()
    assert (224 * (after - before)).tolist() == pytest.approx([1015 * 0.1 / distance, 0], abs=1e-3)


def test_gradients_through_the_render_recover_a_known_face():
    truth = face()
    truth.identity[0, :3], truth.texture[0, 0] = torch.tensor([1.5, -1.5, 1]), -1.2
    target = render(HEAD, truth, 64)
    vector = torch.zeros(1, COUNT, requires_grad=True)
    optimizer = torch.optim.Adam([vector], 0.05)
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 0.025 * (1 + math.cos(math.pi * step / 400))
        rendered = render(HEAD, Coefficients.from_vector(vector), 64)
        loss = photometric_loss(rendered, target.image)
        optimizer.zero_grad()
        (loss + 0.002 * landmark_loss(rendered.landmarks, target.landmarks)).backward()
        optimizer.step()
    fitted = Coefficients.from_vector(vector.detach())
    assert (fitted.pose - truth.pose)[0, :3].abs().max().rad2deg() < 2
    error, at_start = (
        (HEAD.shape(f) - HEAD.shape(truth)).norm(dim=2).mean() for f in (fitted, face())
    )
    assert error < 0.6 * at_start
    assert loss < 0.02


def test_a_texture_basis_is_learned_from_posed_images():
    faces = Coefficients.from_vector(face().as_vector().repeat(12, 1))
    faces.texture[:, 0] = torch.linspace(-1, 1, 12)
    rendered = render(HEAD, faces, 128)
    poses = fit_pose(HEAD, rendered.landmarks)
    torch.testing.assert_close(poses, faces.pose, atol=0.03, rtol=0)
    albedo, visibility = sample_texture(HEAD, rendered.image, poses)
    mean, modes = principal_components(albedo, visibility)
    visible = visibility.mean(dim=0)[:, 0] > 0.99
    assert (mean - HEAD.mean_texture)[visible].abs().median() < 0.02
    learned, true = modes[0, visible].flatten(), HEAD.texture_basis[0, visible].flatten()
    assert torch.cosine_similarity(learned, true, dim=0).abs() > 0.95
