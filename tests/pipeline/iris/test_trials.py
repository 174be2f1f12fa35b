"""The experiment, under restorers whose verdict is known beforehand."""

from contextlib import chdir

import numpy as np
import pytest

from pipeline import paths
from pipeline.data.shards import Shards
from pipeline.iris import crop, sample
from pipeline.iris.findings import find
from pipeline.iris.trials import clean_trials, run_trials
from tests.recipes import tiny_stage


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("crops")):
        sample.run(tiny_stage("sample@iris"))
        crop.run(tiny_stage("iris_crop"))
    test, val = (Shards(folder / paths.IRIS_CROPS, split) for split in ("test", "val"))

    def judge(restore):
        trials = run_trials(test, "test", "capture", lambda images: restore(test, images), 0)
        return find(trials, clean_trials(val, "val"), "capture", resamples=40)

    return judge


def test_doing_nothing_gains_nothing(judge):
    gains = judge(lambda crops, images: list(images)).gains
    assert all(gain.interval == (0, 0) for gain in gains.values())


def test_a_perfect_restorer_scores_as_the_clean_arm(judge):
    found = judge(lambda crops, images: [crops.image(index) for index in range(len(images))])
    assert np.array_equal(found.curves["restored"].tar, found.curves["clean"].tar)
    assert not np.array_equal(found.curves["degraded"].tar, found.curves["clean"].tar)


def test_a_restorer_that_erases_the_iris_is_rejected_everywhere(judge):
    found = judge(lambda crops, images: [np.full_like(image, 128) for image in images])
    assert found.metrics["restored"]["tar_at_far_0_1"].value == 0
    assert found.not_located["restored"] > found.not_located["clean"]


def test_a_restorer_that_pastes_one_iris_raises_false_accepts(judge):
    found = judge(lambda crops, images: [crops.image(0)] * len(images))
    assert found.gains["far_at_threshold"].value > 0.02
