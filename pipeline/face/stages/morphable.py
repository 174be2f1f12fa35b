"""Stage `face_morphable`: saves the chosen morphable model as one weights file."""

from pathlib import Path

import numpy as np
import torch

from biorestore.face.alignment import FACE_SIZE
from models.face.mesh.head import built_in_head
from models.face.mesh.morphable import MorphableModel
from models.face.texture import fit_pose, principal_components, sample_texture
from pipeline.core import paths
from pipeline.core.progress import log
from pipeline.core.stage import Stage
from pipeline.data.shards import Shards
from pipeline.face.datasets.basel import load_basel
from pipeline.face.datasets.ict import load_ict
from pipeline.face.datasets.landmarks import landmarks_of
from pipeline.face.params import FaceMorphableParams
from pipeline.training.tensors import to_batch
from pipeline.training.weights import save_weights

_CANDIDATES_PER_FACE = 2


def run(stage: Stage) -> None:
    params = stage.params(FaceMorphableParams)
    from_sample = False
    if params.model == "builtin":
        model = built_in_head()
    elif params.model == "basel":
        model = load_basel(Path(params.folder))
    else:
        model, faces = load_ict(Path(params.folder)), Shards(paths.ALIGNED_FACES, "train")
        _learn_texture(model, faces, params.texture_faces)
        from_sample = faces.manifest.is_sample
    save_weights(paths.weights(stage.name), model, from_sample)
    log(f"{params.model}: {model.config.vertices} vertices, {model.config.triangles} triangles")


def _learn_texture(model: MorphableModel, faces: Shards, count: int) -> None:
    """Fits the texture's PCA to the most frontal faces, where five landmarks pose the mesh best."""
    rows = faces.rows[: _CANDIDATES_PER_FACE * count]
    landmarks = np.array([landmarks_of(row) for row in rows], np.float32) / FACE_SIZE
    poses = fit_pose(model, torch.from_numpy(landmarks))
    most_frontal = poses[:, 1].abs().argsort(stable=True)[:count]
    samples = [
        sample_texture(
            model, to_batch([faces.image(index) for index in part.tolist()]), poses[part]
        )
        for part in most_frontal.split(32)
    ]
    torch.manual_seed(0)
    mean, modes = principal_components(*(torch.cat(parts) for parts in zip(*samples, strict=True)))
    model.mean_texture.copy_(mean)
    model.texture_basis[: len(modes)] = modes
