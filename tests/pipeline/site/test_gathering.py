"""The gate's measuring, with a stand-in for the restorer."""

from dataclasses import replace

import pytest

from pipeline import paths
from pipeline.data.manifest import Manifest
from pipeline.data.pictures import Picture
from pipeline.data.shards import Shards
from pipeline.errors import UserError
from pipeline.iris.params import OwnMatcher
from pipeline.restoring.outcome import Outcome, Status
from pipeline.site import trials
from pipeline.site.gate import CHALLENGER, NONE
from tests.stand_ins import iris_model


@pytest.fixture
def gather(trainable):
    replace(Manifest.read(paths.IRIS_CROPS), is_sample=False).write(paths.IRIS_CROPS)
    return lambda command="": trials.gather(
        {CHALLENGER: iris_model()}, "paper", OwnMatcher(command=command, minutes=1)
    )


def test_a_staff_members_iris_pasted_into_strangers_is_seen(gather, monkeypatch):
    staff = Picture(Shards(paths.CAPTURE_CROPS, "train").image(0))
    monkeypatch.setattr(
        trials, "IrisRestorer", lambda _: lambda _: Outcome(Status.RESTORED, "", staff, {})
    )
    (found,) = gather()
    assert found.mean(CHALLENGER, "training_matches", found.everyone) == 1
    assert found.mean(NONE, "training_matches", found.everyone) < 0.5
    assert [found.mean(arm, "stolen", found.everyone) for arm in (NONE, CHALLENGER)] == [0, 1]


def test_a_failing_matcher_gives_no_evidence(gather):
    with pytest.raises(UserError, match="ended with status 1"):
        gather("false")
