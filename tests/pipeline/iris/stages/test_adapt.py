"""What a finished model says of its data, and the threshold that `match` takes from it."""

from contextlib import chdir
from dataclasses import replace

import pytest
from PIL import Image

from biorestore.iris.matchers.iris_code import DEFAULT_THRESHOLD
from pipeline.core import paths
from pipeline.data.manifest import Manifest
from pipeline.iris.stages import adapt
from pipeline.tools.match import match_files
from pipeline.tracking.onnx_export import onnx_metadata
from pipeline.training.model_file import DRAWN_EYES_WARNING, SAMPLE_WARNING, ModelFile
from tests.prepared import run
from tests.stand_ins import LIMITS, eye_frame, iris_model


@pytest.fixture
def adapted(trainable, monkeypatch):
    """The base data is sample data, and the captures count as real."""

    def adapted(**params):
        run("iris_adapt", "adapted", iris_adapt=params)
        return ModelFile(paths.weights("iris_adapt"), "")

    def calibrate(*arguments):
        adapted.limits_set_at = arguments[-1]
        return LIMITS

    monkeypatch.setattr(adapt, "calibrate_limits", calibrate)
    paths.PARAMS.touch()
    return adapted


@pytest.fixture
def pair(tmp_path):
    files = tmp_path / "probe.png", tmp_path / "gallery.png"
    for eye, file in enumerate(files):
        Image.fromarray(eye_frame(eye)[0]).save(file)
    return files


def test_a_model_adapted_to_real_captures_doesnt_claim_to_know_only_synthetic_eyes(adapted):
    model = adapted()
    assert onnx_metadata(model)["sample_data"] == "false"
    assert "sample data as well as from real images" in model.warning


def test_captures_that_it_never_saw_dont_count(adapted):
    model = adapted(capture_share=0)
    assert (onnx_metadata(model)["sample_data"], model.warning) == ("true", DRAWN_EYES_WARNING)


def test_a_sample_model_that_doesnt_deconvolve_claims_nothing_for_real_eyes():
    assert iris_model(sample_data=True).warning == SAMPLE_WARNING


def test_match_and_the_limits_use_the_workspaces_own_threshold(adapted, pair, monkeypatch):
    replace(Manifest.read(paths.IRIS_CROPS), is_sample=False).write(paths.IRIS_CROPS)
    monkeypatch.setattr(adapt, "MIN_EYES", 4)
    assert not adapted().warning
    with chdir(paths.CAPTURES):
        result = match_files(*pair, None)
    assert result.threshold == adapted.limits_set_at != DEFAULT_THRESHOLD
    assert "this workspace's own, set on" in result.threshold_source
    given = match_files(*pair, 0.5)
    assert (given.threshold, given.threshold_source, given.match) == (0.5, "given", True)


def test_synthetic_eyes_and_a_handful_of_real_ones_set_no_threshold_for_match(adapted, pair):
    adapted()
    result = match_files(*pair, None)
    assert result.threshold == DEFAULT_THRESHOLD
    assert "none on real validation eyes" in result.threshold_source


def test_match_says_why_it_uses_the_default(pair):
    assert "in no workspace" in match_files(*pair, None).threshold_source
    paths.PARAMS.touch()
    assert "dvc repro iris_adapt" in match_files(*pair, None).threshold_source
