from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from biorestore.face.alignment import CELEBA_WINDOW
from biorestore.images.pixels import is_grey, resize
from models.face.sam3d import SAM3D
from pipeline.core.errors import UserError
from pipeline.core.seeds import rng_for
from pipeline.data.manifest import ManifestRow
from pipeline.data.shards import Shards, write_shards
from pipeline.face.cameras import CONDITIONS
from pipeline.face.datasets.synthetic import draw_portrait
from pipeline.face.params import FaceTrainParams
from pipeline.face.priors import prior_samples
from pipeline.face.training import sam3d
from pipeline.face.training.examples import face_examples
from pipeline.metrics.psnr import psnr
from tests.recipes import TINY, recipe

SHOTS = 12


def params(**changes):
    return FaceTrainParams.parse(recipe(TINY, {"face_train": changes}))


@pytest.fixture
def priors():
    """Each render is a copy of its small image, so it shows where the prior would lie."""
    face = CELEBA_WINDOW.crop(draw_portrait(0, 1, 0).image)
    (fields,) = prior_samples(
        {"key": face}, lambda small, size: (torch.zeros(1, 239), small), SHOTS
    )
    row = ManifestRow("face", key="key", split="train")
    write_shards(Path("priors"), [(row, fields)], is_sample=True).write(Path("priors"))
    return Shards(Path("priors"))


@pytest.mark.parametrize("scale", [4, 8])
def test_a_shots_face_small_image_and_prior_lie_in_one_place(priors, scale):
    examples = face_examples(priors, scale, params(clean_share=0), SHOTS)
    shifts = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
    for number in range(20):
        example = examples.load(0, rng_for(number))
        target = resize(example["face"].numpy(), 128 // scale)
        for name in ("small", "render"):
            moved = [np.roll(example[name].numpy(), shift, (0, 1)) for shift in shifts]
            assert np.argmax([psnr(one[1:-1, 1:-1], target[1:-1, 1:-1]) for one in moved]) == 0
        assert psnr(example["small"].numpy(), target) < 50


def test_the_papers_recipe_sees_only_clean_reductions(priors):
    paper = recipe("paper")
    examples = face_examples(priors, 4, FaceTrainParams.parse(paper), paper["face_priors"]["shots"])
    batch = [examples.load(0, rng_for(number)) for number in range(8)]
    assert all(np.array_equal(x["small"], resize(x["face"].numpy(), 32)) for x in batch)


def test_shards_without_the_shots_name_the_stage_to_run(priors):
    with pytest.raises(UserError, match="single-item face_priors"):
        face_examples(priors, 4, params(), SHOTS + 1)


@pytest.mark.parametrize("clean_share", [0, 1])
def test_the_feature_loss_trains_on_shots_alone_and_changes_no_statistics(priors, clean_share):
    settings = params(features=1, clean_share=clean_share)
    examples = face_examples(priors, 4, settings, SHOTS)
    network = SAM3D(sam3d.sam3d_config(settings, 4))
    task = sam3d.SAM3DTask(network, settings, examples, timm.create_model).train()
    before = [values.clone() for values in task.features.buffers()]
    sum(next(task.phases(0)).losses(examples.first(2, "cpu")).values()).backward()
    with_features = task.network.upsampler[0].weight.grad.clone()
    task.zero_grad()
    next(task.phases(0)).losses(examples.first(2, "cpu"))["mse"].backward()
    assert torch.equal(with_features, task.network.upsampler[0].weight.grad) == bool(clean_share)
    assert all(map(torch.equal, before, task.features.buffers()))


def test_a_night_camera_has_one_channel_of_noise():
    (night,) = (condition for condition in CONDITIONS if condition.tint)
    small, sharp = night.capture(CELEBA_WINDOW.crop(draw_portrait(0, 1, 0).image), "key")
    assert is_grey(small) and is_grey(sharp)
