"""A z-buffer in plain PyTorch. Gradients flow through the interpolation, not through visibility.

Screen coordinates run from 0 to `size`, right and down, with pixel centres at the halves. It
exports to ONNX, which has no signed shifts or `repeat_interleave`, and takes `len` for a constant.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_DEPTH_STEPS = 2**20  # To a unit of length.
_TRIANGLES = 2**32
_EMPTY = torch.iinfo(torch.int64).max


@dataclass(frozen=True)
class Fragments:
    """The covered pixels of a batch of square images."""

    batch: int
    size: int
    pixels: Tensor  # (covered,) into the flattened batch of images.
    corners: Tensor  # (covered, 3) into the flattened batch of vertices.
    weights: Tensor  # (covered, 3) barycentric.

    def draw(self, values: Tensor) -> Tensor:
        """(batch, vertices, n) to (batch, n, size, size), with zeros where nothing is."""
        mixed = (_take(values, self.corners) * self.weights[..., None]).sum(dim=1)
        canvas = mixed.new_zeros(self.batch * self.size**2, values.shape[-1])
        canvas = canvas.index_copy(0, self.pixels, mixed)
        return canvas.view(self.batch, self.size, self.size, -1).permute(0, 3, 1, 2)


def rasterise(points: Tensor, depth: Tensor, triangles: Tensor, size: int) -> Fragments:
    """`points` are (batch, vertices, 2) on the screen; `depth` is distance from the camera."""
    batch, vertices = depth.shape
    offsets = torch.arange(batch, device=points.device)[:, None, None] * vertices
    corners = (triangles + offsets).flatten(0, 1)
    nearest = _nearest_triangles(points.detach(), depth.detach(), corners, size)
    pixels = (nearest != _EMPTY).nonzero().squeeze(1)
    corners = corners[nearest[pixels] % _TRIANGLES]
    centres = torch.stack([pixels % size, pixels // size % size], dim=1) + 0.5
    return Fragments(batch, size, pixels, corners, _barycentric(_take(points, corners), centres))


def _nearest_triangles(points: Tensor, depth: Tensor, corners: Tensor, size: int) -> Tensor:
    """For each pixel, the depth in the high 32 bits and the triangle in the low."""
    outline = _take(points, corners)
    a, b, c = outline.unbind(dim=1)
    first = (torch.minimum(torch.minimum(a, b), c) - 0.5).ceil().clamp(0, size).long()
    last = (torch.maximum(torch.maximum(a, b), c) - 0.5).floor().clamp(-1, size - 1).long()
    box = (last - first + 1).clamp(min=0)
    # With y down, the triangles that face the camera have a negative area.
    counts = box[:, 0] * box[:, 1] * (_cross(b - a, c - a) < -1e-6)

    triangle, within = _enumerate(counts)
    width = box[triangle, 0]
    position = first[triangle] + torch.stack([within % width, within // width], dim=1)
    weights = _barycentric(outline[triangle], position + 0.5)
    inside = (weights >= -1e-5).all(dim=1).nonzero().squeeze(1)
    triangle, position, weights = triangle[inside], position[inside], weights[inside]

    distance = (depth.flatten()[corners[triangle]] * weights).sum(dim=1).clamp(0, 2000)
    image = triangle // (corners.shape[0] // depth.shape[0])
    pixel = (image * size + position[:, 1]) * size + position[:, 0]
    nearest = torch.full((depth.shape[0] * size**2,), _EMPTY, device=points.device)
    return nearest.scatter_reduce(
        0, pixel, (distance * _DEPTH_STEPS).long() * _TRIANGLES + triangle, "amin"
    )


def _enumerate(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For counts of (2, 0, 1): whose each item is, (0, 0, 2), and which of theirs, (0, 1, 0)."""
    ends = counts.cumsum(0)
    items = torch.arange(ends[-1].item() + 1, device=counts.device)
    owner = torch.zeros_like(items).scatter_add(0, ends, torch.ones_like(ends)).cumsum(0)[:-1]
    return owner, items[:-1] - (ends - counts)[owner]


def _barycentric(outline: Tensor, point: Tensor) -> Tensor:
    a, b, c = (outline - point[:, None]).unbind(dim=1)
    areas = torch.stack([_cross(b, c), _cross(c, a), _cross(a, b)], dim=1)
    return areas / areas.sum(dim=1, keepdim=True)


def _cross(u: Tensor, v: Tensor) -> Tensor:
    return u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]


def _take(values: Tensor, corners: Tensor) -> Tensor:
    """Unlike plain indexing, index_select has a fast and repeatable gradient on the CPU."""
    return values.flatten(0, 1).index_select(0, corners.flatten()).unflatten(0, (-1, 3))
