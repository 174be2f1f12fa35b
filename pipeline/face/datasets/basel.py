"""Reads the Basel Face Model 2009, from the file that Deep3DFaceRecon makes of it."""

from pathlib import Path

import numpy as np
import torch
from scipy.io import loadmat
from scipy.io.matlab import MatReadError
from torch import Tensor

from models.face.mesh.morphable import FIVE_OF_68, MorphableModel
from pipeline.core.errors import UserError

FILE_NAME = "BFM_model_front.mat"
_ARRAYS = ("meanshape", "meantex", "idBase", "exBase", "texBase", "tri", "keypoints", "skinmask")


def load_basel(folder: Path) -> MorphableModel:
    path = min(folder.rglob(FILE_NAME), default=None)
    if path is None:
        raise UserError(
            f"{folder} has no {FILE_NAME}: put your licensed copy there, or set "
            "face_morphable.model to ict."
        )
    try:
        arrays = loadmat(path)
    except (MatReadError, OSError, ValueError, NotImplementedError):
        raise UserError(f"{path} isn't a readable MATLAB file: copy it again.") from None
    if missing := [name for name in _ARRAYS if name not in arrays]:
        raise UserError(
            f"{path} lacks {', '.join(missing)}: use the file that Deep3DFaceRecon makes."
        )

    def array(name: str) -> Tensor:
        return torch.from_numpy(np.asarray(arrays[name], np.float32))

    def basis(name: str) -> Tensor:
        return array(name).T.unflatten(1, (-1, 3))

    shape = array("meanshape").reshape(-1, 3)
    return MorphableModel.from_parts(
        "basel",
        mean_shape=shape - shape.mean(dim=0),
        mean_texture=array("meantex").reshape(-1, 3) / 255,
        identity_basis=basis("idBase"),
        expression_basis=basis("exBase"),
        texture_basis=basis("texBase") / 255,
        triangles=array("tri").long() - 1,  # MATLAB counts from 1.
        landmark_vertices=(array("keypoints").flatten().long() - 1)[torch.tensor(FIVE_OF_68)],
        skin=array("skinmask").flatten(),
    )
