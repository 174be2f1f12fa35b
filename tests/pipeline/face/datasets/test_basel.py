"""The reader of the Basel Face Model, on a file written here in its layout."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import savemat

from models.face.mesh.head import built_in_head
from models.face.mesh.morphable import FIVE_OF_68
from pipeline.core.errors import UserError
from pipeline.face.datasets import basel


def test_a_head_written_as_a_basel_file_reads_back():
    head = built_in_head()
    keypoints = np.ones((1, 68))
    keypoints[0, FIVE_OF_68] = head.landmark_vertices[:, :1].numpy() + 1
    arrays = {
        "meanshape": head.mean_shape.reshape(1, -1),
        "meantex": head.mean_texture.reshape(1, -1) * 255,
        "idBase": head.identity_basis.flatten(1).T,
        "exBase": head.expression_basis.flatten(1).T,
        "texBase": head.texture_basis.flatten(1).T * 255,
        "tri": head.triangles + 1,
        "skinmask": head.skin[None],
    }
    savemat(basel.FILE_NAME, {k: v.numpy() for k, v in arrays.items()} | {"keypoints": keypoints})
    expected = head.state_dict() | {
        "mean_shape": head.mean_shape - head.mean_shape.mean(dim=0),
        "landmark_vertices": head.landmark_vertices[:, [0, 0]],
    }
    torch.testing.assert_close(basel.load_basel(Path()).state_dict(), expected)


def test_no_basel_file_is_an_error_with_a_way_out():
    with pytest.raises(UserError, match=r"BFM_model_front\.mat.*ict"):
        basel.load_basel(Path())
