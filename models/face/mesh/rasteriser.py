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
    nearest = _nearest_triangles(points.detach(), depth.detach(), triangles, size)
    pixels = (nearest != _EMPTY).nonzero().squeeze(1)
    corners = _pick(triangles, _pick(nearest, pixels) % _TRIANGLES)
    corners = corners + (pixels // size**2 * depth.shape[1])[:, None]
    centres = torch.stack([pixels % size, pixels // size % size], dim=1) + 0.5
    areas = _areas(_take(points, corners), centres)
    return Fragments(depth.shape[0], size, pixels, corners, areas / areas.sum(1, keepdim=True))


def _nearest_triangles(points: Tensor, depth: Tensor, triangles: Tensor, size: int) -> Tensor:
    """For each pixel, the depth in the high 32 bits and the triangle in the low."""
    triangle, image, position = _candidates(points, triangles, size)
    corners = _pick(triangles, triangle) + (image * depth.shape[1])[:, None]
    areas = _areas(_take(points, corners), position + 0.5)
    whole = areas.sum(dim=1)
    # With y down, the triangles that face the camera have a negative area.
    inside = ((whole < -1e-6) & (areas.amax(dim=1) <= -1e-5 * whole)).nonzero().squeeze(1)
    triangle, image, position, corners, areas, whole = (
        _pick(values, inside) for values in (triangle, image, position, corners, areas, whole)
    )

    distance = ((_take(depth, corners) * areas).sum(dim=1) / whole).clamp(0, 2000)
    pixel = (image * size + position[:, 1]) * size + position[:, 0]
    nearest = torch.full((depth.shape[0] * size**2,), _EMPTY, device=points.device)
    return nearest.scatter_reduce(
        0, pixel, (distance * _DEPTH_STEPS).long() * _TRIANGLES + triangle, "amin"
    )


def _candidates(points: Tensor, triangles: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The triangle, image and position of each pixel whose centre is in a triangle's box.

    Most triangles of a fine mesh hold none, so this much is done with the least work for each.
    """
    batch = points.shape[0]
    cells = (points - 0.5).ceil().clamp(0, size).int().transpose(0, 1).contiguous()
    a, b, c = (_pick(cells, corner).flatten(0, 1) for corner in triangles.T)
    first = torch.minimum(torch.minimum(a, b), c)
    box = torch.maximum(torch.maximum(a, b), c) - first
    counts = box[:, 0] * box[:, 1]
    held = counts.nonzero().squeeze(1)
    owner, within = _enumerate(_pick(counts, held).long())
    owner = _pick(held, owner)
    width = _pick(box, owner)[:, 0]
    row = within // width
    position = _pick(first, owner) + torch.stack([within - row * width, row], dim=1)
    triangle = owner // batch
    return triangle, owner - triangle * batch, position


def _enumerate(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For counts of (2, 0, 1): whose each item is, (0, 0, 2), and which of theirs, (0, 1, 0)."""
    ends = counts.cumsum(0)
    items = torch.arange(counts.sum().item() + 1, device=counts.device)
    owner = torch.zeros_like(items).scatter_add(0, ends, torch.ones_like(ends)).cumsum(0)[:-1]
    return owner, items[:-1] - _pick(ends - counts, owner)


def _areas(outline: Tensor, point: Tensor) -> Tensor:
    """Of the three triangles that a point makes: its barycentric weights, times the whole."""
    a, b, c = (outline - point[:, None]).unbind(dim=1)
    return torch.stack([_cross(b, c), _cross(c, a), _cross(a, b)], dim=1)


def _cross(u: Tensor, v: Tensor) -> Tensor:
    return u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]


def _take(values: Tensor, corners: Tensor) -> Tensor:
    return _pick(values.flatten(0, 1), corners.flatten()).unflatten(0, (-1, 3))


def _pick(values: Tensor, indices: Tensor) -> Tensor:
    """Faster than plain indexing on the CPU, and with a repeatable gradient."""
    return values.index_select(0, indices)
