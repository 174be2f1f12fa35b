"""ICT-FaceKit (USC Institute for Creative Technologies, MIT) as a grey morphable model."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from biorestore.downloads import download
from models.face.mesh.coefficients import IDENTITY
from models.face.mesh.morphable import FIVE_OF_68, MorphableModel
from pipeline.core.errors import UserError
from pipeline.core.progress import track

COMMIT = "da5f95a607f5e6b37755b38d3385d7f2853732e5"
URL = f"https://raw.githubusercontent.com/ICT-VGL/ICT-FaceKit/{COMMIT}/FaceXModel"
NEUTRAL = "generic_neutral_mesh.obj"
_NARROW_FACE = range(6706)
_SCLERAS = (range(21451, 22221), range(23021, 23791))
_DECIMETRES = 0.1
# Blend shapes run from 0 to 1. At this scale a full one is three standard deviations.
_EXPRESSION_DEVIATION = 1 / 3
_EYES = torch.tensor([0.0, 0.0, 0.45])  # Where the point between the eyes is put.


def load_ict(folder: Path) -> MorphableModel:
    """Reads the files from anywhere below `folder` or, if they aren't there, downloads them."""
    find = _file_finder(folder)
    indices = json.loads(find("vertex_indices.json").read_bytes())
    neutral = _read_vertices(find(NEUTRAL))

    # The narrow face has holes for eyes, which the eyeballs' front halves fill.
    kept = torch.zeros(len(neutral), dtype=torch.bool)
    kept[_NARROW_FACE] = True
    for sclera in _SCLERAS:
        kept[sclera] = neutral[sclera, 2] > neutral[sclera, 2].mean()
    renumbered = kept.cumsum(0) - 1
    triangles = _read_triangles(find(NEUTRAL))
    landmarks = torch.tensor(indices["idx_to_landmark_verts"])[torch.tensor(FIVE_OF_68)]

    def modes(names: list[str], label: str) -> Tensor:
        files = (find(f"{name}.obj") for name in track(names, label, len(names)))
        return torch.stack([(_read_vertices(file, len(neutral)) - neutral)[kept] for file in files])

    shape = neutral[kept] - neutral[landmarks[:2]].mean((0, 1)) + _EYES
    return MorphableModel.from_parts(
        "ict",
        mean_shape=shape,
        mean_texture=torch.full_like(shape, 0.7),
        identity_basis=modes([f"identity{n:03}" for n in range(IDENTITY)], "ICT identities"),
        expression_basis=modes(indices["expressions"], "ICT expressions") * _EXPRESSION_DEVIATION,
        texture_basis=torch.zeros(0, len(shape), 3),
        triangles=renumbered[triangles[kept[triangles].all(dim=1)]],
        landmark_vertices=renumbered[landmarks],
        skin=torch.ones(len(shape)),
    )


def fetch_ict(folder: Path) -> None:
    """Makes sure that every file is on disk, without reading any mesh."""
    find = _file_finder(folder)
    for name in track(_hashes(), "ICT-FaceKit", len(_hashes())):
        find(name)


def _file_finder(folder: Path) -> Callable[[str], Path]:
    neutral = min(folder.rglob(NEUTRAL), default=None)

    def local(name: str) -> Path:
        assert neutral is not None
        if not (path := neutral.with_name(name)).exists():
            raise UserError(f"{path} is missing: copy the whole of ICT-FaceKit's FaceXModel.")
        return path

    def downloaded(name: str) -> Path:
        remedy = f"copy ICT-FaceKit's FaceXModel folder into {folder}"
        return download(f"{URL}/{name}", _hashes()[name], f"ict-facekit/{name}", remedy)

    return local if neutral else downloaded


@cache
def _hashes() -> dict[str, str]:
    lines = Path(__file__).with_name("ict.sha256").read_text().splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def _read_vertices(path: Path, expected: int | None = None) -> Tensor:
    lines = [line for line in path.read_text().splitlines() if line.startswith("v ")]
    if len(lines) != (expected or len(lines)) or len(lines) < _SCLERAS[-1].stop:
        raise UserError(f"{path} has only part of ICT-FaceKit's mesh: copy it again.")
    return torch.from_numpy(np.loadtxt(lines, np.float32, usecols=(1, 2, 3))) * _DECIMETRES


def _read_triangles(path: Path) -> Tensor:
    triangles = []
    for line in path.read_text().splitlines():
        if line.startswith("f "):
            first, *rest = (int(corner.split("/")[0]) - 1 for corner in line.split()[1:])
            triangles += [(first, rest[n], rest[n + 1]) for n in range(len(rest) - 1)]
    return torch.tensor(triangles)
