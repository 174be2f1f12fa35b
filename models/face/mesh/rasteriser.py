"""A z-buffer in plain PyTorch. Gradients flow through the interpolation, not through visibility.

Screen coordinates run from 0 to `size`, right and down, with pixel centres at the halves. It
must export to ONNX, so it avoids signed shifts, `repeat_interleave`, `len` and `% size`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_DEPTH_STEPS = 2**20  # Depth is quantised to this many steps in a unit of length.
_MAX_TRIANGLES = 2**32
_EMPTY = torch.iinfo(torch.int64).max


@dataclass(frozen=True)
class Fragments:
    """The covered pixels of a batch of square images."""

    batch: int
    size: int
    pixels: Tensor  # (covered,) into the flattened batch of images.
    corners: Tensor  # (covered, 3) into the flattened batch of vertices.
    weights: Tensor  # (covered, 3) barycentric.

    def interpolate(self, values: Tensor) -> Tensor:
        """Turns vertex values (batch, vertices, n) into images (batch, n, size, size), on zeros."""
        mixed = (_at_corners(values, self.corners) * self.weights[..., None]).sum(dim=1)
        canvas = mixed.new_zeros(self.batch * self.size**2, values.shape[-1])
        canvas = canvas.index_copy(0, self.pixels, mixed)
        return canvas.view(self.batch, self.size, self.size, -1).permute(0, 3, 1, 2)


def rasterise(points: Tensor, depth: Tensor, triangles: Tensor, size: int) -> Fragments:
    """`points` are (batch, vertices, 2) on the screen; `depth` is distance from the camera."""
    nearest = _nearest_triangles(points.detach(), depth.detach(), triangles, size)
    pixels = (nearest != _EMPTY).nonzero().squeeze(1)
    corners = _select(triangles, _select(nearest, pixels) % _MAX_TRIANGLES)
    row = pixels // size
    image = row // size
    corners = corners + (image * depth.shape[1])[:, None]
    centres = torch.stack([pixels - row * size, row - image * size], dim=1) + 0.5
    areas = _areas(_at_corners(points, corners), centres)
    return Fragments(depth.shape[0], size, pixels, corners, areas / areas.sum(1, keepdim=True))


def _nearest_triangles(points: Tensor, depth: Tensor, triangles: Tensor, size: int) -> Tensor:
    """For each pixel, the depth in the high 32 bits and the triangle in the low."""
    triangle, image, position = _candidates(points, triangles, size)
    corners = _select(triangles, triangle) + (image * depth.shape[1])[:, None]
    areas = _areas(_at_corners(points, corners), position + 0.5)
    total_area = areas.sum(dim=1)
    # With y down, the triangles that face the camera have a negative area.
    inside = ((total_area < -1e-6) & (areas.amax(dim=1) <= -1e-5 * total_area)).nonzero().squeeze(1)
    triangle, image, position, corners, areas, total_area = (
        _select(values, inside)
        for values in (triangle, image, position, corners, areas, total_area)
    )

    distance = ((_at_corners(depth, corners) * areas).sum(dim=1) / total_area).clamp(0, 2000)
    pixel = (image * size + position[:, 1]) * size + position[:, 0]
    nearest = torch.full((depth.shape[0] * size**2,), _EMPTY, device=points.device)
    return nearest.scatter_reduce(
        0, pixel, (distance * _DEPTH_STEPS).long() * _MAX_TRIANGLES + triangle, "amin"
    )


def _candidates(points: Tensor, triangles: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The triangle, image and position of each pixel whose centre is in a triangle's box.

    Most triangles of a fine mesh hold none, so this much is done with the least work for each.
    """
    batch = points.shape[0]
    cells = (points - 0.5).ceil().clamp(0, size).int().transpose(0, 1).contiguous()
    a, b, c = (_select(cells, corner).flatten(0, 1) for corner in triangles.T)
    first = torch.minimum(torch.minimum(a, b), c)
    box = torch.maximum(torch.maximum(a, b), c) - first
    counts = box[:, 0] * box[:, 1]
    occupied = counts.nonzero().squeeze(1)
    owner, within = _expand_counts(_select(counts, occupied).long())
    owner = _select(occupied, owner)
    width = _select(box, owner)[:, 0]
    row = within // width
    position = _select(first, owner) + torch.stack([within - row * width, row], dim=1)
    triangle = owner // batch
    return triangle, owner - triangle * batch, position


def _expand_counts(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For counts (2, 0, 1), returns each item's group, (0, 0, 2), and place in it, (0, 1, 0)."""
    ends = counts.cumsum(0)
    items = torch.arange(counts.sum().item() + 1, device=counts.device)
    owner = torch.zeros_like(items).scatter_add(0, ends, torch.ones_like(ends)).cumsum(0)[:-1]
    return owner, items[:-1] - _select(ends - counts, owner)


def _areas(corners: Tensor, point: Tensor) -> Tensor:
    """The areas of the three triangles that the point makes: barycentric weights, unnormalised."""
    a, b, c = (corners - point[:, None]).unbind(dim=1)
    return torch.stack([_cross(b, c), _cross(c, a), _cross(a, b)], dim=1)


def _cross(u: Tensor, v: Tensor) -> Tensor:
    return u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]


def _at_corners(values: Tensor, corners: Tensor) -> Tensor:
    return _select(values.flatten(0, 1), corners.flatten()).unflatten(0, (-1, 3))


def _select(values: Tensor, indices: Tensor) -> Tensor:
    """Indexes the first axis. It beats plain indexing on a CPU, and its gradient is repeatable."""
    return values.index_select(0, indices)
