"""The gate's measuring, with a stand-in for the restorer."""

from dataclasses import replace

import pytest

from biorestore.images.pixels import ImageData
from biorestore.iris.matchers.iris_code import DEFAULT_THRESHOLD
from biorestore.iris.quality import measure_quality
from biorestore.iris.restoration import IrisRestorer
from biorestore.iris.segmentation import segment
from biorestore.result import Result, Status
from pipeline.core import paths
from pipeline.core.errors import UserError
from pipeline.data.manifest import Manifest
from pipeline.data.shards import Shards
from pipeline.iris.calibration.threshold import calibrate_threshold
from pipeline.iris.evaluation.audit import audit_failures
from pipeline.iris.inference import CropRestorer
from pipeline.iris.params import ExternalMatcherParams
from pipeline.site.gate import evidence
from pipeline.site.gate.rules import CHALLENGER, NO_RESTORATION, decide
from pipeline.workspace.params_file import RetrainParams
from tests.recipes import recipe
from tests.stand_ins import iris_model


@pytest.fixture
def gather(trainable, monkeypatch):
    monkeypatch.setattr(CropRestorer, "__call__", lambda _, crops: list(crops))
    replace(Manifest.read(paths.IRIS_CROPS), is_sample=False).write(paths.IRIS_CROPS)
    return lambda command="": evidence.gather_evidence(
        {CHALLENGER: iris_model()}, "paper", ExternalMatcherParams(command=command, minutes=1)
    )


def test_a_staff_members_iris_pasted_into_strangers_is_seen(gather, monkeypatch):
    staff = ImageData(Shards(paths.CAPTURE_CROPS, "train").image(0))
    monkeypatch.setattr(IrisRestorer, "__call__", lambda *_: Result(Status.RESTORED, "", staff, {}))
    (found,) = gather().matchers
    assert found.mean(CHALLENGER, "training_matches", found.everyone) == 1
    assert found.mean(NO_RESTORATION, "training_matches", found.everyone) < 0.5
    assert [
        found.mean(arm, "identity_leakage", found.everyone) for arm in (NO_RESTORATION, CHALLENGER)
    ] == [
        0,
        1,
    ]


def test_a_network_that_gives_every_featureless_iris_one_pattern_fails_the_audit(
    gather, monkeypatch
):
    invented = Shards(paths.IRIS_CROPS, "test").image(0)

    def inventing(_, crops):
        textures = (measure_quality(crop, segment(crop, validate=False)).texture for crop in crops)
        return [
            invented if texture < 0.05 else crop
            for crop, texture in zip(crops, textures, strict=True)
        ]

    assert not audit_failures(gather().audit)
    monkeypatch.setattr(CropRestorer, "__call__", inventing)
    assert "more matches between featureless irises, by the iris code" in audit_failures(
        gather().audit
    )


def test_the_gate_accepts_at_the_threshold_that_match_uses(gather):
    sets = [Shards(folder, "val") for folder in (paths.IRIS_CROPS, paths.CAPTURE_CROPS)]
    assert (
        gather().figures()["threshold"] == calibrate_threshold(sets).threshold != DEFAULT_THRESHOLD
    )


def test_drawn_eyes_alone_are_no_evidence(trainable):
    for folder in (paths.IRIS_CROPS, paths.CAPTURE_CROPS):
        replace(Manifest.read(folder), is_sample=True).write(folder)
    found = evidence.gather_evidence(
        {CHALLENGER: iris_model()}, "paper", ExternalMatcherParams(command="", minutes=1)
    )
    assert "too little evidence" in decide(found, RetrainParams.parse(recipe())).reason


def test_a_failing_matcher_gives_no_evidence(gather):
    with pytest.raises(UserError, match="ended with status 1"):
        gather("false")
