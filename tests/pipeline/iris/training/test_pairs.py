import numpy as np
import pytest
import torch
import torch.nn.functional as F

from biorestore.iris.normalization import normalize
from biorestore.iris.segmentation import segment
from models.iris.losses import normalized_iris_loss
from pipeline.core import paths
from pipeline.data.shards import Shards
from pipeline.iris.params import IrisTrainParams
from pipeline.iris.training.pairs import degraded_pairs
from tests.recipes import recipe


@pytest.mark.parametrize("seed", range(4))
def test_the_sampling_points_follow_the_iris_through_mirror_and_shift(trainable, seed):
    crops = Shards(paths.IRIS_CROPS, "train")
    pair = degraded_pairs(crops, IrisTrainParams.parse(recipe()), 1).load(
        0, np.random.default_rng(seed)
    )
    sampled = F.grid_sample(pair["clean"][None], pair["sheet"][None], align_corners=False)[0, 0]
    normalized = normalize(crops.image(0), segment(crops.image(0), validate=False))
    assert np.array_equal(pair["visible"][0], normalized.visible)
    assert (
        np.corrcoef(sampled[normalized.visible], normalized.texture[normalized.visible])[0, 1]
        > 0.97
    )


def test_the_normalized_iris_loss_sees_only_visible_detail():
    rows, columns = torch.meshgrid(*[torch.arange(32) / 16 - 31 / 32] * 2, indexing="ij")
    points, visible = torch.dstack([columns, rows])[None], (rows > 0).float()[None, None]
    clean, stripes = torch.rand(1, 1, 32, 32), torch.arange(32) % 2 - 0.5

    def loss(error):
        return normalized_iris_loss(clean + error, clean, points, visible).item()

    assert loss(0.3) < 0.001
    assert loss(stripes * (1 - visible)) < 0.001
    assert loss(stripes) == pytest.approx(0.4, abs=0.01)  # 0.5, less a local mean of 0.1.
