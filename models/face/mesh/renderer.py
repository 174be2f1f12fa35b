"""Renders a face's coefficients, with a perspective camera and spherical-harmonic light."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from models.face.mesh.coefficients import Coefficients
from models.face.mesh.morphable import MorphableModel
from models.face.mesh.rasteriser import rasterise

CAMERA_DISTANCE = 10.0
FOCAL_LENGTH = 1015 / 224  # In image sides.
AMBIENT = 0.8  # Added to the first light coefficient.


@dataclass(frozen=True)
class Render:
    image: Tensor  # (batch, 3, size, size) in -1..1, black where there is no face.
    coverage: Tensor  # (batch, 1, size, size): 1 on the mesh.
    skin: Tensor  # The same, weighted by the model's skin mask.
    landmarks: Tensor  # (batch, 5, 2) as shares of the side, right and down.


def render(model: MorphableModel, face: Coefficients, size: int) -> Render:
    # Always fp32: bf16 can't place a vertex within a pixel.
    with torch.autocast(face.pose.device.type, enabled=False):
        vertices = apply_pose(model.shape(face), face.pose)
        points, depth = project(vertices)
        colour = model.texture(face) * shading(normals(vertices, model.triangles), face.light)
        skin = model.skin[None, :, None].expand(colour.shape[0], -1, -1)
        fragments = rasterise(points * size, depth, model.triangles, size)
        channels = fragments.interpolate(torch.cat([colour, torch.ones_like(skin), skin], dim=2))
        masks, landmarks = channels[:, 3:].detach(), project(model.landmarks(vertices))[0]
        return Render(channels[:, :3] * 2 - 1, masks[:, :1], masks[:, 1:], landmarks)


def projected_landmarks(model: MorphableModel, face: Coefficients) -> Tensor:
    """Equals `render(...).landmarks`, without the cost of rasterising."""
    with torch.autocast(face.pose.device.type, enabled=False):
        return project(apply_pose(model.landmarks(model.shape(face)), face.pose))[0]


def apply_pose(shape: Tensor, pose: Tensor) -> Tensor:
    """Rotates points (batch, n, 3) about x, then y, then z, and translates them."""
    x, y, z = shape.unbind(dim=2)
    pitch, yaw, roll = pose[:, :3, None].unbind(dim=1)
    y, z = _rotate(y, z, pitch)
    z, x = _rotate(z, x, yaw)
    x, y = _rotate(x, y, roll)
    return torch.stack([x, y, z], dim=2) + pose[:, None, 3:]


def project(vertices: Tensor) -> tuple[Tensor, Tensor]:
    """Positions as shares of the image's side, and distances from the camera."""
    depth = (CAMERA_DISTANCE - vertices[..., 2]).clamp(min=1)
    plane = torch.stack([vertices[..., 0], -vertices[..., 1]], dim=-1)
    return 0.5 + FOCAL_LENGTH * plane / depth[..., None], depth


def normals(vertices: Tensor, triangles: Tensor) -> Tensor:
    # With the vertices first, each lookup copies one long row, which is several times faster.
    rows = vertices.permute(1, 2, 0).contiguous()
    a, b, c = (rows.index_select(0, corner) for corner in triangles.T)
    (ux, uy, uz), (vx, vy, vz) = (b - a).unbind(dim=1), (c - a).unbind(dim=1)
    areas = torch.stack([uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx], dim=1)
    sums = torch.zeros_like(rows)
    for corner in triangles.T:
        sums = sums.index_add(0, corner, areas)
    return F.normalize(sums.permute(2, 0, 1).contiguous(), dim=2)


def shading(normal: Tensor, light: Tensor) -> Tensor:
    """Irradiance (batch, vertices, 1) from nine harmonics (Ramamoorthi and Hanrahan, 2001)."""
    x, y, z = normal.unbind(dim=2)
    constant, linear, quadratic = math.sqrt(math.pi) / 2, math.sqrt(math.pi / 3), 0.858086
    basis = [
        torch.full_like(x, constant),
        *(linear * term for term in (y, z, x)),
        *(quadratic * term for term in (x * y, y * z, (3 * z**2 - 1) / math.sqrt(12), x * z)),
        quadratic * (x**2 - y**2) / 2,
    ]
    return (light[:, None] @ torch.stack(basis, dim=1)).mT + AMBIENT * constant


def _rotate(u: Tensor, v: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return u * angle.cos() - v * angle.sin(), u * angle.sin() + v * angle.cos()
