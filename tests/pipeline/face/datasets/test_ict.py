"""The reader of ICT-FaceKit, on files written here in its layout."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline.core.errors import UserError
from pipeline.face.datasets import ict


def test_icts_modes_are_meshes_less_the_neutral_one(monkeypatch):
    monkeypatch.setattr(ict, "IDENTITY", 1)
    neutral = np.random.default_rng(0).normal(size=(26719, 3))
    for name, shift in (("generic_neutral_mesh", 0), ("identity000", 1), ("jawOpen", 3)):
        quads = "f 1/1 2/2 3/3 4/4\nf 9000/1 9001/2 9002/3 9003/4"
        np.savetxt(f"{name}.obj", neutral + shift, "v %f %f %f", footer=quads, comments="")
    indices = {"expressions": ["jawOpen"], "idx_to_landmark_verts": list(range(100, 168))}
    Path("vertex_indices.json").write_text(json.dumps(indices))
    model = ict.load_ict(Path())
    assert model.triangles.tolist() == [[0, 1, 2], [0, 2, 3]]
    assert model.landmark_vertices[2].tolist() == [130, 130]
    for basis in (model.identity_basis, model.expression_basis):
        assert torch.allclose(basis[0], torch.tensor(0.1), atol=1e-5)
        assert not basis[1:].any()


def test_a_failed_download_of_ict_names_the_folder_to_fill(monkeypatch, dead_address):
    monkeypatch.setattr(ict, "URL", dead_address)
    with pytest.raises(UserError, match="FaceXModel folder into morphable"):
        ict.load_ict(Path("morphable"))
