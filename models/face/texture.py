"""Learns a texture basis for a mesh that has none, from photographs with five landmarks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from models.face.mesh.coefficients import LIGHT, POSE, TEXTURE
from models.face.mesh.morphable import MorphableModel
from models.face.mesh.rasteriser import rasterise
from models.face.mesh.renderer import apply_pose, normals, project, shading

_DEPTH_SIZE, _DEPTH_TOLERANCE = 64, 0.08


def fit_pose(model: MorphableModel, landmarks: Tensor) -> Tensor:
    """The poses (batch, 6) that put the mean face on the landmarks (batch, 5, 2), in 0..1."""
    points = model.landmarks(model.mean_shape[None])
    pose = torch.zeros(len(landmarks), POSE, requires_grad=True)
    optimizer = torch.optim.Adam([pose], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400)
    for _ in range(schedule.T_max):
        optimizer.zero_grad()
        torch.autograd.backward((project(apply_pose(points, pose))[0] - landmarks).square().sum())
        optimizer.step()
        schedule.step()
    return pose.detach()


def sample_texture(model: MorphableModel, faces: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
    """Each vertex's albedo (batch, vertices, 3) and visibility (batch, vertices, 1)."""
    vertices = apply_pose(model.mean_shape[None], pose)
    points, depth = project(vertices)
    fragments = rasterise(points * _DEPTH_SIZE, depth, model.triangles, _DEPTH_SIZE)
    z_buffer = fragments.interpolate(depth[..., None])

    def at_vertices(images: Tensor, mode: str) -> Tensor:
        return F.grid_sample(images, points[:, None] * 2 - 1, mode, "border", False)[:, :, 0].mT

    facing = normals(vertices, model.triangles)[..., 2:]
    unoccluded = depth[..., None] < at_vertices(z_buffer, "nearest") + _DEPTH_TOLERANCE
    in_frame = ((points > 0) & (points < 1)).all(dim=2, keepdim=True)
    even_light = shading(torch.zeros(1, 1, 3), torch.zeros(1, LIGHT))
    albedo = (at_vertices(faces, "bilinear") + 1) / 2 / even_light
    return albedo, (3 * facing).clamp(0, 1) * unoccluded * in_frame


def principal_components(albedo: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (vertices, 3) and the modes (n, vertices, 3), each scaled by its deviation."""
    overall = (albedo * weights).sum((0, 1)) / weights.sum()
    mean = ((albedo * weights).sum(dim=0) + overall) / (weights.sum(dim=0) + 1)
    # Hidden vertices take their face's overall tone, or occlusion itself would become a mode.
    total_weight = weights.sum(1, keepdim=True).clamp(min=1)
    tone = ((albedo - mean) * weights).sum(1, keepdim=True) / total_weight
    residual = torch.lerp(tone, albedo - mean, weights).flatten(1)
    _, singular, directions = torch.svd_lowrank(residual, min(TEXTURE + 16, len(residual)), niter=4)
    modes = (directions * singular / len(residual) ** 0.5).T[:TEXTURE]
    return mean, modes.unflatten(1, (-1, 3))
