"""The experiment and the audit, under restorers whose verdict is known beforehand."""

import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from pipeline import paths
from pipeline.data.shards import Shards
from pipeline.evaluation.verification import Protocol
from pipeline.iris import crop, sample
from pipeline.iris.audit import audit, watchlists_of
from pipeline.iris.findings import find, resampling_of
from pipeline.iris.panel import CODE, GRADIENTS, OWN, Panel, convened
from pipeline.iris.params import OwnMatcher
from pipeline.iris.trials import run_trials
from tests.recipes import tiny_stage

# The iris code again, as a similarity on another scale.
SIMILARITY = """
import functools, sys
from pipeline.data.images import from_png
from pipeline.iris.matcher import distances, find_code
code = functools.cache(lambda name: find_code(from_png(open(name, "rb").read())))
for line in sys.stdin:
    probe, enrolled = map(code, line.rstrip("\\n").split("\\t"))
    print(1000 - 900 * distances([probe], [enrolled])[0, 0] if probe and enrolled else "nan")
"""


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("crops")):
        sample.run(tiny_stage("sample@iris"))
        crop.run(tiny_stage("iris_crop"))
    return {split: Shards(folder / paths.IRIS_CROPS, split) for split in ("train", "val", "test")}


@pytest.fixture
def judge(splits):
    def judge(restore, samples=(), command=""):
        with convened(OwnMatcher(command=command, minutes=5)) as panel:
            strangers = panel.read_crops(splits["val"], range(len(splits["val"])))
            panel.calibrate(strangers, splits["val"].rows)
            trials = run_trials(panel, splits["test"], "test", "capture", restore, 0)
            people = resampling_of(trials, 40)
            watchlists = watchlists_of(panel, [splits["train"]], strangers)
            audits = audit(panel, watchlists, trials, restore, samples, people)
            return find(panel, trials, "capture", people), audits

    return judge


def test_doing_nothing_gains_nothing_and_passes_the_audit(judge):
    found, audits = judge(list)
    changes = [*found.main.gains.values(), *found.others[GRADIENTS].gains.values()]
    changes += [rise for checked in audits.values() for rise in checked.rises.values()]
    assert all(change.interval == (0, 0) for change in changes)
    assert found.others[GRADIENTS].metrics["clean"]["eer"].value < 0.05


def test_a_perfect_restorer_scores_as_the_clean_arm(judge, splits):
    found, _ = judge(lambda images: [splits["test"].image(index) for index in range(len(images))])
    assert np.array_equal(found.curves["restored"].tar, found.curves["clean"].tar)
    assert not np.array_equal(found.curves["degraded"].tar, found.curves["clean"].tar)
    assert found.main.won_back.value == 1


def test_a_restorer_that_erases_the_iris_is_rejected_everywhere(judge):
    found, _ = judge(lambda images: [np.full_like(image, 128) for image in images])
    assert found.main.metrics["restored"]["tar_at_far_0_1"].value == 0
    assert found.not_located["restored"] > found.not_located["clean"]


def test_a_restorer_that_pastes_one_iris_raises_false_accepts(judge, splits):
    found, _ = judge(lambda images: [splits["test"].image(0)] * len(images))
    assert found.main.gains["far_at_threshold"].value > 0.02


def test_a_restorer_that_pastes_a_training_iris_fails_the_audit(judge, splits):
    stolen = splits["train"].image(len(splits["train"]) - 1)
    _, audits = judge(lambda images: [stolen] * len(images), samples=[stolen, 0 * stolen])
    for checked in (audits[CODE], audits[GRADIENTS]):
        assert checked.training_people["restored"].value == 1
        assert all(rise.interval[0] > 0 for rise in checked.rises.values())
        assert checked.prior_samples == 0.5


def test_one_stolen_iris_shows_among_perfect_restorations(judge, splits):
    test, stolen = splits["test"], splits["train"].image(0)
    _, audits = judge(lambda images: [stolen, *map(test.image, range(1, len(images)))])
    for checked in audits.values():
        assert checked.rises["stolen"].value == pytest.approx(1 / len(test))


def test_a_training_person_under_another_name_has_stolen_nothing(splits):
    panel, crops = Panel(), splits["train"]
    clean = panel.read_crops(crops, range(8))
    watchlist = watchlists_of(panel, [crops], [])[CODE]
    protocol = Protocol(crops.rows[:8], crops.rows[:8])
    (search,) = watchlist.search({"restored": clean}, protocol, clean).values()
    assert search.found.all() and not search.stolen.any()


def test_the_users_matcher_is_judged_on_its_own_scale_and_leaves_no_image(judge):
    Path("my matcher.py").write_text(SIMILARITY)
    found, audits = judge(list, command=f"{sys.executable} 'my matcher.py'")
    for name in ("auc", "tar_at_far_0_01", "tar_at_threshold"):
        ours, theirs = (one.metrics["degraded"][name] for one in (found.main, found.others[OWN]))
        assert theirs.value == pytest.approx(ours.value, abs=0.005)
    assert OWN in audits
    assert not list(paths.MATCHING.iterdir())
