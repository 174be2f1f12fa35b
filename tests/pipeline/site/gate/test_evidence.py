"""The gate's measurements, with a stand-in for the restorer."""

import re
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import ImageData, resize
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
from pipeline.iris.stages import capture_crop
from pipeline.site.gate import evidence
from pipeline.site.gate.page import decision_page
from pipeline.site.gate.people import count_people
from pipeline.site.gate.rules import decide
from pipeline.site.gate.scores import CHALLENGER, NO_RESTORATION
from pipeline.workspace.params_file import RetrainParams
from tests.captures import people, png_of, uploads
from tests.pipeline.site.actions import (
    run_ingest,
)
from tests.recipes import recipe, tiny_stage
from tests.stand_ins import LIMITS, iris_model


@pytest.fixture
def gather(trainable, monkeypatch):
    monkeypatch.setattr(CropRestorer, "__call__", lambda _, crops: list(crops))
    replace(Manifest.read(paths.IRIS_CROPS), is_sample=False).write(paths.IRIS_CROPS)
    return lambda command="": evidence.gather_evidence(
        {CHALLENGER: iris_model()}, "paper", ExternalMatcherParams(command=command, minutes=1)
    )


def test_a_staff_members_iris_pasted_into_unseen_subjects_is_identity_leakage(gather, monkeypatch):
    staff = ImageData(Shards(paths.CAPTURE_CROPS, "train").image(0))
    monkeypatch.setattr(IrisRestorer, "__call__", lambda *_: Result(Status.RESTORED, "", staff, {}))
    (scores,) = gather().matchers
    assert scores.mean(CHALLENGER, "training_matches", scores.all_probes) == 1
    assert scores.mean(NO_RESTORATION, "training_matches", scores.all_probes) < 0.5
    assert scores.mean(CHALLENGER, "identity_leakage", scores.all_probes) == 1
    assert scores.mean(NO_RESTORATION, "identity_leakage", scores.all_probes) == 0


def test_a_network_that_gives_every_featureless_iris_one_texture_fails_the_audit(
    gather, monkeypatch
):
    invented = Shards(paths.IRIS_CROPS, "test").image(0)

    def is_featureless(crop):
        with suppress(UnusableImageError):
            return measure_quality(crop, segment(crop, validate=False)).texture < 0.25

    def inventing(_, crops):
        return [resize(invented, len(crop)) if is_featureless(crop) else crop for crop in crops]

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


def test_synthetic_eyes_alone_are_no_evidence(trainable):
    for folder in (paths.IRIS_CROPS, paths.CAPTURE_CROPS):
        replace(Manifest.read(folder), is_sample=True).write(folder)
    gathered = evidence.gather_evidence(
        {CHALLENGER: iris_model()}, "paper", ExternalMatcherParams(command="", minutes=1)
    )
    assert "too little evidence" in decide(gathered, RetrainParams.parse(recipe())).reason


def test_a_failing_matcher_gives_no_evidence(gather):
    with pytest.raises(UserError, match="ended with status 1"):
        gather("false")


def test_the_gate_probes_real_base_data_and_poor_captures_and_counts_refusals(
    new_site, monkeypatch
):
    (person,) = people("val", 1)
    run_ingest(
        uploads([person], range(2)) | {f"{person}/L/poor.png": png_of(person + "L", 5, focus=7)}
    )
    capture_crop.run(tiny_stage("capture_crop"))
    restorers = {
        CHALLENGER: lambda image: Result(Status.UNCHANGED, output=image),
        "refusing": lambda _: Result.refusal("no"),
    }
    restorers[CHALLENGER].network, restorers[CHALLENGER].limits = list, LIMITS
    monkeypatch.setattr(evidence, "load_iris_restorer", lambda model: restorers[model.name])
    models = {name: SimpleNamespace(name=name) for name in restorers}
    no_matcher = ExternalMatcherParams.parse(recipe())
    assert (
        not evidence.gather_evidence(models, "paper", no_matcher).matchers[0].groups["base"].any()
    )
    base = Manifest.read(paths.IRIS_CROPS)
    replace(base, is_sample=False).write(paths.IRIS_CROPS)
    (scores,) = evidence.gather_evidence(models, "paper", no_matcher).matchers
    assert scores.groups["site"].sum() == 5
    foreseen = count_people(*map(Manifest.read, (paths.IRIS_CROPS, paths.CAPTURE_CROPS)))
    assert foreseen == len(set(np.array(scores.people)[scores.all_probes])) > 1
    page = decision_page("refused", "why", 0, scores.figures())
    margin = scores.mean(CHALLENGER, "margin", scores.groups["site"])
    assert re.search("The site's captures +No restoration +This version\n", page)
    assert re.search(f"Margin .* {margin:.4f} +{margin:.4f}\n", page)
    assert scores.groups["base"].sum() >= len(base.kept("val")) - 2 > 0
    unrestored, unchanged, refusing = scores.models.values()
    assert unrestored.margin.mean() > 0.1 > unrestored.false_accepts.mean()
    assert np.array_equal(unchanged.margin, unrestored.margin)
    assert not (refusing.margin.any() or refusing.true_accepts.any())
