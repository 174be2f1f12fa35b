import numpy as np
import pytest
import torch
import torch.nn.functional as F

from biorestore.iris.normalization import normalize
from biorestore.iris.segmentation import segment
from models.iris.deconvolution import PSF_REACH
from models.iris.losses import normalized_iris_loss
from pipeline.core import paths
from pipeline.data.camera import Camera
from pipeline.data.shards import Shards
from pipeline.iris.datasets.frames import read_frame
from pipeline.iris.params import IrisTrainParams
from pipeline.iris.training import pairs
from pipeline.iris.training.pairs import degraded_pairs
from pipeline.tools.bench.inputs import untrained_gformer
from tests.recipes import TINY, recipe


def pairs_of(crops, degradation):
    params = recipe(TINY, {"iris_train": {"degradation": degradation, "deconvolution": 32}})
    return degraded_pairs(crops, IrisTrainParams.parse(params), untrained_gformer(params), 2.3)


@pytest.mark.parametrize("degradation", ["camera", "paper"])
def test_the_sampling_points_follow_the_iris_through_mirror_and_shift(trainable, degradation):
    crops = Shards(paths.IRIS_CROPS, "train")
    stored = read_frame(crops, 0, 2.3)
    if degradation == "paper":
        stored = crops.image(0), segment(crops.image(0), validate=False)
    normalized, examples = normalize(*stored), pairs_of(crops, degradation)
    for seed in range(6):
        pair = examples.load(0, np.random.default_rng(seed))
        sampled = F.grid_sample(pair["clean"][None], pair["sheet"][None], align_corners=False)[0, 0]
        assert np.array_equal(pair["visible"][0], normalized.visible)
        textures = sampled[normalized.visible], normalized.texture[normalized.visible]
        assert np.corrcoef(*textures)[0, 1] > 0.97


def test_a_camera_pair_is_aligned_and_its_views_are_blurred_by_their_psfs(trainable, monkeypatch):
    shifting = np.zeros((13, 13), np.float32)
    shifting[6, 6], lens = 1, [shifting]
    monkeypatch.setattr(pairs, "training_camera", lambda *_: Camera(lens[0], electrons=1e12))
    examples = pairs_of(Shards(paths.IRIS_CROPS, "train"), "camera")
    still = examples.load(0, np.random.default_rng(1))
    assert torch.equal(still["clean"], still["degraded"])

    lens[0] = np.roll(shifting, (2, 5), axis=(0, 1))
    moved = examples.load(0, np.random.default_rng(1))
    assert torch.equal(moved["views"][..., 2:, 5:], still["views"][..., :-2, :-5])
    assert moved["psfs"][:, PSF_REACH + 2, PSF_REACH + 5].eq(1).all()


def test_the_normalized_iris_loss_sees_only_visible_detail():
    rows, columns = torch.meshgrid(*[torch.arange(32) / 16 - 31 / 32] * 2, indexing="ij")
    points, visible = torch.dstack([columns, rows])[None], (rows > 0).float()[None, None]
    clean, stripes = torch.rand(1, 1, 32, 32), torch.arange(32) % 2 - 0.5

    def loss(error):
        return normalized_iris_loss(clean + error, clean, points, visible).item()

    assert loss(0.3) < 0.001
    assert loss(stripes * (1 - visible)) < 0.001
    assert loss(stripes) == pytest.approx(0.4, abs=0.01)  # 0.5, less a local mean of 0.1.


@pytest.mark.parametrize("degradation", ["camera", "paper"])
def test_what_lies_past_the_frames_edge_is_black_as_in_restore(trainable, monkeypatch, degradation):
    crops = Shards(paths.IRIS_CROPS, "train")
    frame, iris = read_frame(crops, 0, 2.3)
    cut = frame[: round(iris.limbus.y + 0.8 * iris.limbus.radius)]
    monkeypatch.setattr(pairs, "read_frame", lambda *_: (cut, iris))
    pair = pairs_of(crops, degradation).load(0, np.random.default_rng(0))
    for image in (pair["clean"], pair["degraded"]):
        assert (image[0] == -1).all(dim=1).float().mean() == pytest.approx(0.35 / 2.3, abs=0.05)
