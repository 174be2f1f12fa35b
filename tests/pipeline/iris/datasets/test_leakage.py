"""One person stays in one split, whatever names they were filed under."""

import shutil
from collections import Counter
from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest

from pipeline.core import paths
from pipeline.core.progress import logging_to
from pipeline.data.shards import Shards
from pipeline.data.splits import split_of
from pipeline.iris.params import IrisCropParams
from pipeline.iris.stages import capture_crop, crop
from tests.captures import people, png_of
from tests.recipes import TINY, recipe, tiny_stage

ANN, BO, CY = people("train", 3)
VAL, OTHER_VAL = people("val", 2)
TEST, OTHER_TEST = people("test", 2)
cached_png = cache(png_of)


def files_of(name, owner=None, sides="LR", numbers=(0, 1)):
    """Images of the owner's eyes, filed under `name`."""
    return {
        f"{name}/{side}/{owner}{number}.png": cached_png((owner or name) + side, number)
        for side in sides
        for number in numbers
    }


def run_crop_stage(module, source, folder, files):
    """Returns the number of kept images by person and split, and the log."""
    for name, data in files.items():
        Path(source, name).parent.mkdir(parents=True, exist_ok=True)
        Path(source, name).write_bytes(data)
    log = []
    with logging_to(log.append):
        module.run(tiny_stage("stage", iris_crop={"source": "set"}))
    crops = Shards(folder)
    assert not any(row.split for row in crops.manifest.left_out())  # Or they would be probes.
    return Counter((row.person, row.split) for row in crops.rows), "\n".join(log)


def base_with(files):
    everyone = files_of(ANN) | files_of(VAL) | files_of(TEST)
    return run_crop_stage(crop, "set", paths.IRIS_CROPS, everyone | files)


BASE = {(ANN, "train"): 4, (VAL, "val"): 4, (TEST, "test"): 4}


@pytest.fixture(scope="module")
def _base(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("base")):
        assert base_with({})[0] == BASE
    return folder


@pytest.fixture
def captures(_base):
    shutil.copytree(_base, ".", dirs_exist_ok=True)
    return lambda files: run_crop_stage(capture_crop, paths.CAPTURES, paths.CAPTURE_CROPS, files)


@pytest.mark.parametrize("owner", [ANN, VAL, TEST])
def test_an_alias_in_the_test_split_is_left_out(owner):
    first, second = sorted([owner, OTHER_TEST]) if owner == TEST else (owner, OTHER_TEST)
    kept, log = base_with(files_of(OTHER_TEST, owner, numbers=(2, 3)))
    assert {person for person, _ in kept} == {ANN, VAL, TEST, OTHER_TEST} - {second}
    assert f"Left out {second!r} (test): the same person as {first!r}" in log


def test_two_names_of_one_training_person_both_train():
    assert base_with(files_of(BO, ANN, numbers=(2, 3)))[0] == BASE | {(BO, "train"): 4}


@pytest.mark.parametrize(("name", "owner"), [(ANN, TEST), (TEST, ANN)])
def test_a_mislabelled_file_costs_only_itself(name, owner):
    stray = files_of(name, owner, "L", [5])
    kept, log = base_with(stray)
    assert kept == BASE
    assert f"Left out {next(iter(stray))!r}: it matches {owner!r}" in log


def test_two_files_that_were_swapped_cost_only_themselves():
    assert base_with(files_of(ANN, TEST, "L", [5]) | files_of(TEST, ANN, "R", [5]))[0] == BASE


def test_a_chain_of_names_is_one_person(captures):
    files = files_of(BO, "x", "L") | files_of(OTHER_VAL, "x", numbers=(2, 3))
    kept, _ = captures(files | files_of(OTHER_TEST, "x", "R", (4, 5)))
    assert kept == {(BO, "train"): 2}


def test_captures_take_the_split_of_their_name_in_the_base_data(captures):
    params = IrisCropParams.parse(recipe(TINY))
    spellings = (TEST[:n].upper() + TEST[n:] for n in range(1, 7))
    name = next(name for name in spellings if split_of(name, params) == "train")
    assert captures(files_of(name, TEST, numbers=[2]))[0] == {(TEST, "test"): 2}


@pytest.mark.parametrize(("name", "owner"), [(BO, TEST), (OTHER_VAL, ANN), (BO, VAL)])
def test_captures_of_a_base_person_under_a_new_name_are_left_out(captures, name, owner):
    poor = {f"{name}/L/poor.png": png_of(owner + "L", focus=7)}
    kept, log = captures(files_of(name, owner, numbers=[2]) | poor | files_of(CY, numbers=[0]))
    assert kept == {(CY, "train"): 2}
    assert f"Left out {name!r}" in log and repr(owner) in log


def test_a_mislabelled_capture_of_an_enrolled_person_costs_only_itself(captures):
    files = files_of(ANN, TEST, "L", [2]) | files_of(ANN, sides="R", numbers=[2])
    kept, _ = captures(files | files_of(TEST, numbers=[3]))
    assert kept == {(ANN, "train"): 1, (TEST, "test"): 2}


def test_a_capture_that_is_mislabelled_in_the_base_data_stays_out_of_other_splits():
    base_with(files_of(TEST, BO, "L", [5]))
    kept, _ = run_crop_stage(capture_crop, paths.CAPTURES, paths.CAPTURE_CROPS, files_of(BO))
    assert kept == {(BO, "train"): 2}


def test_captures_are_read_without_the_base_data(captures):
    captures(files_of(BO, numbers=[0]))
    shutil.rmtree(paths.IRIS_CROPS)
    assert len(capture_crop.read(tiny_stage("capture_crop")).entries) == 2
