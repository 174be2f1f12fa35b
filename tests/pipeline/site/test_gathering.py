"""The gate's measuring, with a stand-in for the restorer."""

from dataclasses import replace

import pytest

from pipeline import paths
from pipeline.data.manifest import Manifest
from pipeline.data.pictures import Picture
from pipeline.data.shards import Shards
from pipeline.errors import UserError
from pipeline.iris.audit import failures
from pipeline.iris.inference import CropRestorer
from pipeline.iris.locate import locate
from pipeline.iris.matcher import THRESHOLD
from pipeline.iris.params import OwnMatcher
from pipeline.iris.pattern import measure_pattern
from pipeline.iris.restore import IrisRestorer
from pipeline.iris.threshold import calibrate_threshold
from pipeline.restoring.outcome import Outcome, Status
from pipeline.site import trials
from pipeline.site.gate import CHALLENGER, NONE, decide
from pipeline.site.params import Retrain
from tests.recipes import recipe
from tests.stand_ins import iris_model


@pytest.fixture
def gather(trainable, monkeypatch):
    monkeypatch.setattr(CropRestorer, "__call__", lambda _, crops: list(crops))
    replace(Manifest.read(paths.IRIS_CROPS), is_sample=False).write(paths.IRIS_CROPS)
    return lambda command="": trials.gather(
        {CHALLENGER: iris_model()}, "paper", OwnMatcher(command=command, minutes=1)
    )


def test_a_staff_members_iris_pasted_into_strangers_is_seen(gather, monkeypatch):
    staff = Picture(Shards(paths.CAPTURE_CROPS, "train").image(0))
    monkeypatch.setattr(
        IrisRestorer, "__call__", lambda *_: Outcome(Status.RESTORED, "", staff, {})
    )
    (found,) = gather().matchers
    assert found.mean(CHALLENGER, "training_matches", found.everyone) == 1
    assert found.mean(NONE, "training_matches", found.everyone) < 0.5
    assert [found.mean(arm, "stolen", found.everyone) for arm in (NONE, CHALLENGER)] == [0, 1]


def test_a_network_that_gives_every_featureless_iris_one_pattern_fails_the_audit(
    gather, monkeypatch
):
    invented = Shards(paths.IRIS_CROPS, "test").image(0)

    def inventing(_, crops):
        textures = (measure_pattern(crop, locate(crop)).texture for crop in crops)
        return [
            invented if texture < 0.05 else crop
            for crop, texture in zip(crops, textures, strict=True)
        ]

    assert not failures(gather().audit)
    monkeypatch.setattr(CropRestorer, "__call__", inventing)
    assert "more matches between featureless irises, by the iris code" in failures(gather().audit)


def test_the_gate_accepts_at_the_threshold_that_match_uses(gather):
    sets = [Shards(folder, "val") for folder in (paths.IRIS_CROPS, paths.CAPTURE_CROPS)]
    assert gather().figures()["threshold"] == calibrate_threshold(sets).threshold != THRESHOLD


def test_drawn_eyes_alone_are_no_evidence(trainable):
    for folder in (paths.IRIS_CROPS, paths.CAPTURE_CROPS):
        replace(Manifest.read(folder), is_sample=True).write(folder)
    found = trials.gather({CHALLENGER: iris_model()}, "paper", OwnMatcher(command="", minutes=1))
    assert "too little evidence" in decide(found, Retrain.parse(recipe())).reason


def test_a_failing_matcher_gives_no_evidence(gather):
    with pytest.raises(UserError, match="ended with status 1"):
        gather("false")
