import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from pipeline.core.errors import UserError
from pipeline.workspace.params_file import PROFILES, check_params, read_params, read_profile
from tests.recipes import ROOT, recipe


def keys_of(profile):
    return {f"{section}.{key}" for section, keys in read_profile(profile).items() for key in keys}


@pytest.mark.parametrize("profile", PROFILES)
def test_a_profile_is_valid_and_leaves_nothing_of_another_behind(profile):
    check_params(recipe(profile))
    assert keys_of(profile) == keys_of("demo")
    assert not {"iris_crop.source", "face_align.source", "iris_crop.test_fraction"} & keys_of(
        profile
    )


@pytest.mark.parametrize("profile", ["demo", "cpu", "gpu"])
def test_no_recipe_but_the_papers_has_the_loss_that_costs_recognition(profile):
    assert read_profile(profile)["iris_train"]["perceptual"] == 0


@pytest.mark.skipif((ROOT / "dvc.lock").exists(), reason="a used checkout has its own recipe")
def test_params_ship_as_the_demo():
    assert YAML(typ="safe").load(ROOT / "params.yaml") == recipe()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"iris_train": {"step": 5}}, "unknown key iris_train.step; did you mean steps?"),
        ({"face_train": {"lr": "fast"}}, "face_train.lr is 'fast', but"),
        ({"face_train": {"steps": 0}}, "face_train.steps is 0, but"),
        ({"face_train": {"steps": True}}, "face_train.steps is True, but"),
        ({"iris_crop": {"val_fraction": 0.9}}, "must add up to less than 1"),
        ({"iris_train": {"heads": [5]}}, "heads must divide"),
        ({"iris_train": {"widths": [8, 8]}}, "as many entries as iris_prior.widths"),
    ],
)
def test_a_wrong_parameter_is_named(change, message):
    with pytest.raises(UserError, match=re.escape(message)):
        check_params(recipe(change))


def test_params_as_windows_saves_them_read_the_same():
    text = (ROOT / "params.yaml").read_text()
    Path("params.yaml").write_text(text)
    clean = read_params()
    Path("params.yaml").write_text(text, "utf-8-sig", newline="\r\n")
    assert read_params() == clean


def test_a_key_given_twice_is_an_error():
    Path("params.yaml").write_text("iris_train:\n  lr: 1\n  lr: 2\n")
    with pytest.raises(UserError, match="line 3"):
        read_params()
