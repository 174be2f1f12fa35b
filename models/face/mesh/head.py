"""The built-in head: a procedural morphable model that needs no download.

The mesh is the front of an ellipsoid, on a grid of (u, v), which are close to x and y in the middle
of the face. Shape and colour are sums of bumps and patches on that grid.
"""

import math

import torch
from torch import Tensor

from models.face.mesh.coefficients import IDENTITY
from models.face.mesh.morphable import MorphableModel

_HALF_WIDTH, _HALF_HEIGHT, _HALF_DEPTH = 0.76, 1.08, 0.8
_EYE, _NOSE, _MOUTH_CORNER = (0.29, 0.0), (0.0, -0.36), (0.24, -0.64)
_X, _Y, _Z = torch.eye(3)


def built_in_head(detail: float = 1) -> MorphableModel:
    """`detail` multiplies the vertices along each side. It changes no coefficient's meaning."""
    grid = _Grid(rows=round(56 * detail) + 1, columns=round(48 * detail) + 1)
    shape = _mean_shape(grid)
    texture, texture_basis, hair = _texture(grid)
    landmarks = [
        (-_EYE[0], _EYE[1]),
        _EYE,
        _NOSE,
        (-_MOUTH_CORNER[0], _MOUTH_CORNER[1]),
        _MOUTH_CORNER,
    ]
    return MorphableModel.from_parts(
        "builtin",
        mean_shape=shape,
        mean_texture=texture,
        identity_basis=_identity_basis(grid, shape),
        expression_basis=_expression_basis(grid),
        texture_basis=texture_basis,
        triangles=grid.triangles(),
        landmark_vertices=torch.tensor([grid.nearest_two(*place) for place in landmarks]),
        skin=1 - 0.7 * hair[:, 0],
    )


class _Grid:
    """`u` and `v` are (vertices, 1). Vertices are closest together in the middle of the face."""

    def __init__(self, rows: int, columns: int) -> None:
        self.rows, self.columns = rows, columns
        up, across = torch.meshgrid(
            torch.linspace(-1, 1, rows), torch.linspace(-1, 1, columns), indexing="ij"
        )
        self.latitude = ((0.6 * up + 0.4 * up**3) * math.pi / 2 * 0.995).reshape(-1, 1)
        self.longitude = ((0.5 * across + 0.5 * across**3) * 2.3).reshape(-1, 1)
        self.girth = self.latitude.cos() ** 0.72
        self.u = _HALF_WIDTH * self.longitude * self.girth
        self.v = _HALF_HEIGHT * self.latitude.sin()

    def squared_distance(self, u: float, v: float, half_width: float, half_height: float) -> Tensor:
        """The squared distance from (u, v) and from its mirror image, in half-axes."""
        return ((self.u.abs() - u) / half_width) ** 2 + ((self.v - v) / half_height) ** 2

    def bump(self, u: float, v: float, half_width: float, half_height: float) -> Tensor:
        return torch.exp(-self.squared_distance(u, v, half_width, half_height))

    def patch(
        self, u: float, v: float, half_width: float, half_height: float, edge: float = 6
    ) -> Tensor:
        return torch.sigmoid(edge * (1 - self.squared_distance(u, v, half_width, half_height)))

    def nearest_two(self, u: float, v: float) -> list[int]:
        return ((self.u - u) ** 2 + (self.v - v) ** 2)[:, 0].argsort(stable=True)[:2].tolist()

    def triangles(self) -> Tensor:
        index = torch.arange(self.rows * self.columns).view(self.rows, self.columns)
        a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
        return torch.cat([torch.stack([a, b, c], -1), torch.stack([a, c, d], -1)]).reshape(-1, 3)


def _mean_shape(grid: _Grid) -> Tensor:
    jaw = 1 - 0.13 * (-grid.v).clamp(min=0) ** 2
    x = _HALF_WIDTH * grid.longitude.sin() * grid.girth * jaw
    z = _HALF_DEPTH * grid.longitude.cos() * grid.girth - 0.3
    z = z + (
        0.13 * grid.bump(0, -0.22, 0.075, 0.2)  # The nose's ridge, tip and wings.
        + 0.12 * grid.bump(*_NOSE, 0.085, 0.075)
        + 0.06 * grid.bump(0.11, -0.4, 0.05, 0.05)
        - 0.07 * grid.bump(0.26, 0.02, 0.19, 0.12)  # Sockets, eyeballs, brows, cheeks.
        + 0.035 * grid.bump(*_EYE, 0.11, 0.07)
        + 0.03 * grid.bump(0.3, 0.19, 0.25, 0.08)
        + 0.04 * grid.bump(0.42, -0.3, 0.2, 0.18)
        + 0.07 * grid.bump(0, -0.62, 0.26, 0.16)  # Mouth, lower lip, chin.
        + 0.02 * grid.bump(0, -0.69, 0.17, 0.035)
        + 0.12 * grid.bump(0, -0.95, 0.24, 0.13)
    )
    return torch.cat([x, grid.v, z], dim=1)


def _identity_basis(grid: _Grid, shape: Tensor) -> Tensor:
    x, below = shape[:, :1], (-grid.v).clamp(min=0)
    eyes, nose = grid.bump(*_EYE, 0.25, 0.25), grid.bump(*_NOSE, 0.18, 0.18)
    mouth = grid.bump(0, -0.64, 0.4, 0.2)
    modes = [
        0.055 * x * _X,  # The face's width, the lower face's length, the jaw's width.
        -0.055 * below * _Y,
        0.1 * x * below * _X,
        0.028 * eyes * (grid.u / 0.2).tanh() * _X,  # The eyes' spacing and size.
        0.14 * eyes * (grid.v - _EYE[1]) * _Y,
        0.028 * nose * _Y,  # The nose's length, width and depth.
        0.2 * nose * grid.u * _X,
        0.03 * nose * _Z,
        0.16 * mouth * grid.u * _X,  # The mouth's width, height and fullness.
        0.022 * mouth * _Y,
        0.2 * mouth * (grid.v + 0.64) * _Y,
        0.02 * grid.bump(0.3, 0.2, 0.3, 0.1) * _Y,  # Brows, hairline.
        0.05 * grid.bump(0, 0.65, 0.7, 0.25) * _Y,
    ]
    for index in range(IDENTITY - len(modes)):  # Faint ripples fill the rest.
        across, up = divmod(index, 9)
        ripple = torch.cos(1.5 * across * grid.u) * torch.cos(1.5 * (up + 1) * grid.v)
        modes.append(0.004 / (1 + across + up) * ripple * _Z)
    return torch.stack(modes)


def _expression_basis(grid: _Grid) -> Tensor:
    corners = grid.bump(*_MOUTH_CORNER, 0.14, 0.14)
    return torch.stack(
        [
            corners * (0.026 * _Y + 0.05 * grid.u * _X),  # Smile, raise the brows, squint, smirk.
            0.02 * grid.bump(0.25, 0.2, 0.25, 0.1) * _Y,
            -0.14 * grid.bump(*_EYE, 0.2, 0.1) * (grid.v - _EYE[1]) * _Y,
            0.04 * corners * grid.u * _Y,
        ]
    )


def _texture(grid: _Grid) -> tuple[Tensor, Tensor, Tensor]:
    """The mean texture, its basis, and the hair's mask."""
    hairline = 0.66 - 0.62 * (grid.longitude.abs() / 1.3) ** 3
    hair = torch.sigmoid(45 * (grid.v - hairline.clamp(min=-0.45)))
    arched = grid.v - 0.2 + 1.3 * (grid.u.abs() - 0.33) ** 2
    brows = torch.sigmoid(4 * (1 - ((grid.u.abs() - 0.31) / 0.18) ** 2 - (arched / 0.032) ** 2))
    white = grid.patch(*_EYE, 0.125, 0.047)
    iris = grid.patch(*_EYE, 0.055, 0.055) * white
    lips = torch.maximum(grid.patch(0.05, -0.62, 0.18, 0.045), grid.patch(0, -0.67, 0.2, 0.06))
    beard = torch.sigmoid(14 * (-grid.v - 0.52 + 0.4 * grid.u**2))

    def paint(*colours: tuple[float, float, float]) -> Tensor:
        skin, hair_colour, iris_colour, lip_colour, white_colour = map(torch.tensor, colours)
        dark = 0.12 * skin
        colour = skin * (1 - 0.18 * grid.bump(0.27, 0.04, 0.17, 0.09))
        for where, paint_colour in (
            (lips, lip_colour),
            (0.85 * grid.patch(0, -0.64, 0.245, 0.012, edge=3), dark),
            (0.75 * grid.patch(0.07, -0.435, 0.036, 0.018, edge=3), dark),
            (0.9 * grid.patch(_EYE[0], 0.014, 0.142, 0.053), dark),
            (white, white_colour),
            (iris, iris_colour),
            (grid.patch(*_EYE, 0.024, 0.024), dark),
            (0.9 * brows, 0.75 * hair_colour),
            (hair, hair_colour),
        ):
            colour = colour + where * (paint_colour - colour)
        return colour

    zero = (0.0, 0.0, 0.0)
    mean = paint(
        (0.8, 0.6, 0.49), (0.3, 0.21, 0.15), (0.28, 0.26, 0.22), (0.7, 0.37, 0.36), (0.95,) * 3
    )
    modes = [
        paint((0.13, 0.125, 0.115), (0.03, 0.025, 0.02), zero, (0.11, 0.07, 0.07), zero),
        paint((0.012, -0.012, -0.015), zero, zero, zero, zero),
        paint(zero, (0.12, 0.09, 0.06), zero, zero, zero),
        paint(zero, (0.035, 0, -0.015), zero, zero, zero),
        paint(zero, zero, (-0.03, 0.05, 0.1), zero, zero),
        paint(zero, zero, zero, (0.03, -0.045, -0.03), zero),
        -0.04 * beard * (1 - lips) * mean,
        grid.bump(0.42, -0.32, 0.18, 0.15) * torch.tensor([0.015, -0.025, -0.02]),
    ]
    return mean, torch.stack(modes), hair
