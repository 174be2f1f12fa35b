"""The experiment and the audit, under restorers whose verdict is known beforehand."""

import json
import re
import shutil
import sys
from contextlib import chdir
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

from biorestore.images.pixels import ImageData, resize
from biorestore.result import Result, Status
from pipeline.core import paths
from pipeline.data.shards import Shards
from pipeline.iris.calibration import threshold
from pipeline.iris.datasets.frames import read_frame
from pipeline.iris.evaluation import frames
from pipeline.iris.evaluation.audit import audit, audit_failures, build_watchlists
from pipeline.iris.evaluation.matchers import (
    EXTERNAL,
    GRADIENTS,
    IRIS_CODE,
    Matchers,
    Template,
    open_matchers,
)
from pipeline.iris.evaluation.recognition import (
    MatcherResults,
    bootstrap_people,
    measure_recognition,
)
from pipeline.iris.evaluation.trials import run_trials
from pipeline.iris.inference import CropRestorer
from pipeline.iris.params import ExternalMatcherParams
from pipeline.iris.stages import crop, evaluate, sample
from pipeline.metrics.bootstrap import Bootstrap, Estimate
from pipeline.metrics.verification import VerificationProtocol
from tests.recipes import tiny_stage
from tests.stand_ins import LIMITS, audit_check, iris_model

BLACK = np.zeros((128, 128), np.uint8)
# The iris code again, as a similarity on another scale.
SIMILARITY = """
import functools, sys
from biorestore.images.pixels import from_png
from biorestore.iris.matchers.iris_code import encode_frame, hamming_distances as distances
code = functools.cache(lambda name: encode_frame(from_png(open(name, "rb").read())))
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
    def judge(restore, command=""):
        with open_matchers(ExternalMatcherParams(command=command, minutes=5)) as matchers:
            unseen = matchers.read_crops(splits["val"], range(len(splits["val"])))
            matchers.calibrate(unseen, splits["val"].rows)
            trials = run_trials(matchers, splits["test"], "test", "capture", restore, 0)
            people = bootstrap_people(trials, 40)
            watchlists = build_watchlists(matchers, [splits["train"]], unseen)
            image = splits["test"].image
            checks = audit(matchers, watchlists, trials.comparisons, image, restore, people)
            return measure_recognition(matchers, trials, "capture", people), checks

    return judge


@pytest.mark.parametrize("name", [IRIS_CODE, GRADIENTS])
def test_a_table_is_the_same_when_threads_share_it_and_mirror_its_half(splits, monkeypatch, name):
    matchers = Matchers()
    templates = [*matchers.read_crops(splits["test"], range(7)), Template()]
    expected = matchers.distances(name, templates, list(templates))
    monkeypatch.setattr("pipeline.iris.evaluation.matchers._PROBES_PER_THREAD", 3)
    for gallery in (templates, list(templates)):
        assert matchers.distances(name, templates, gallery) == pytest.approx(expected, abs=1e-6)


def test_doing_nothing_gains_nothing_and_passes_the_audit(judge):
    results, checks = judge(list)
    changes = [*results.main.gains.values(), *results.others[GRADIENTS].gains.values()]
    changes += [check.rise for check in checks]
    assert not audit_failures(checks)
    assert all(change.interval == (0, 0) for change in changes)
    assert results.others[GRADIENTS].metrics["clean"]["eer"].value < 0.05


def test_a_perfect_restorer_scores_as_the_clean_condition(judge, splits):
    results, _ = judge(lambda images: [splits["test"].image(index) for index in range(len(images))])
    assert np.array_equal(results.curves["restored"].tar, results.curves["clean"].tar)
    assert not np.array_equal(results.curves["degraded"].tar, results.curves["clean"].tar)
    assert results.main.metrics["restored"]["d_prime"].value == pytest.approx(
        results.main.metrics["clean"]["d_prime"].value
    )


@pytest.mark.parametrize(("degraded", "share"), [(0.5, 0.75), (0.9, None)])
def test_the_recovered_share_is_of_what_degradation_lost(degraded, share):
    rates = {"clean": 0.9, "degraded": degraded, "restored": 0.8}
    metrics = {name: {"tar_at_far_0_001": Estimate(np.full(3, x))} for name, x in rates.items()}
    recovered = MatcherResults(metrics, threshold=0.3).recovered_share
    assert (recovered and recovered.value) == pytest.approx(share)


@pytest.fixture
def judge_frames(splits, monkeypatch):
    """In two conditions, with a plain function in the place of `restore`."""
    monkeypatch.setattr(
        frames, "CAPTURES", {n: frames.CAPTURES[n] for n in ("severe_defocus", "clean")}
    )

    def judge_frames(restore):
        test, matchers = splits["test"], Matchers()
        matchers.thresholds = dict.fromkeys(matchers.names, 0.33)
        restore.limits = LIMITS
        people = Bootstrap([row.person for row in test.rows], 40)
        results = frames.evaluate_frames(matchers, test, restore, len(test), people)
        return [condition.by_matcher["code"] for condition in results]

    return judge_frames


def test_a_refused_frame_is_a_false_reject(judge_frames, splits):
    _, clean = judge_frames(lambda _: Result.refusal("no"))
    assert clean.degraded["frr_at_threshold"].value == 0
    assert clean.restored["frr_at_threshold"].value == 1
    assert clean.restored["far_at_threshold"].value == 0
    assert clean.rescued == 0 and clean.lost > 0.8 * len(splits["test"])


def test_a_perfect_restorer_rescues_each_probe_that_blur_lost(judge_frames, splits):
    test = splits["test"]
    originals = cycle([read_frame(test, index, 2.3)[0] for index in range(len(test))])
    blurred, clean = judge_frames(lambda _: Result(Status.RESTORED, "", ImageData(next(originals))))
    assert blurred.restored["frr_at_threshold"].value == 0
    assert (blurred.lost, clean.lost, clean.rescued) == (0, 0, 0)
    # Each eye has two images, so each genuine comparison is one probe's.
    comparisons = VerificationProtocol(test.rows, test.rows).genuine.sum()
    assert blurred.rescued == round(blurred.degraded["frr_at_threshold"].value * comparisons) > 0


def test_a_restorer_that_erases_the_iris_is_rejected_everywhere(judge):
    results, _ = judge(lambda images: [np.full_like(image, 128) for image in images])
    assert results.main.metrics["restored"]["tar_at_far_0_1"].value == 0
    assert results.unsegmented["restored"] > results.unsegmented["clean"]


def test_a_restorer_that_pastes_one_iris_raises_false_accepts(judge, splits):
    results, _ = judge(lambda images: [splits["test"].image(0)] * len(images))
    assert results.main.gains["far_at_threshold"].value > 0.02


def test_a_restorer_that_pastes_a_training_iris_fails_the_audit(judge, splits):
    training_iris = splits["train"].image(len(splits["train"]) - 1)
    _, checks = judge(lambda images: [training_iris] * len(images))
    rates = [check.rates["restored"].value for check in checks if check.name == "training_people"]
    assert rates == [1, 1]
    # No one in the gallery has that iris, so false accepts alone can't show it.
    assert [check.name for check in checks if not check.fails] == ["false_accepts"] * 2


def test_one_leaked_iris_among_perfect_restorations_fails_the_audit(judge, splits):
    test, training_iris = splits["test"], splits["train"].image(0)
    _, checks = judge(lambda images: [training_iris, *map(test.image, range(1, len(images)))])
    leakage = [check for check in checks if check.name == "stolen"]
    assert [check.rise.value for check in leakage] == pytest.approx([1 / len(test)] * 2)
    assert all(check.fails for check in leakage)


@pytest.mark.parametrize(
    ("clean", "degraded", "restored", "fails"),
    [
        (0.057, 0.004, 0.037, False),  # On its way back to the clean rate.
        (0.057, 0.004, 0.06, False),  # Back there, as far as anyone can tell.
        (0.02, 0.19, 0.1, False),  # Above it, but lower than without restoring.
        (0.057, 0.004, 0.09, True),
        (0.001, 0.0005, 0.0039, True),
    ],
)
def test_the_audit_fails_on_harm_only(clean, degraded, restored, fails):
    assert (
        audit_check("training_people", clean=clean, degraded=degraded, restored=restored).fails
        == fails
    )


def test_the_report_marks_the_failing_row_alone(splits, monkeypatch):
    def leaking(self, images):
        stolen = splits["train"].image(0)
        return [resize(stolen, len(images[0])), *images[1:]]

    shutil.copytree(splits["test"].folder, paths.IRIS_CROPS)
    iris_model(paths.weights("iris_adapt"))
    monkeypatch.setattr(CropRestorer, "__call__", leaking)
    monkeypatch.setattr(CropRestorer, "prior_samples", lambda *_: [splits["train"].image(0), BLACK])
    evaluate.run(tiny_stage("iris_evaluate"))
    page = (evaluate.FOLDER / "index.html").read_text()
    assert re.findall('class="failing"><th>(.*?),', page) == ["Identity leakage"] * 2
    assert "fails the audit, with more identity leakage, by the iris code" in page
    metrics = json.loads((evaluate.FOLDER / "metrics.json").read_text())["audit"]["code"]
    assert (metrics["stolen"]["fails"], metrics["featureless"]["fails"]) == (1, 0)
    assert metrics["prior_samples"] == 0.5
    frames = json.loads((evaluate.FOLDER / "metrics.json").read_text())["frames"]
    cameras = [one for name, one in frames.items() if name not in ("paper", "clean")]
    before, after = (
        sum(one[probes]["tar_at_far_0_001"] for one in cameras) / 12
        for probes in ("degraded", "restored")
    )
    headline = json.loads((evaluate.FOLDER / "headline.json").read_text())
    expected = {"tar": after, "tar_gain": after - before, "audit_fails": 2}
    assert headline == pytest.approx(expected, abs=1e-4)


def test_a_training_person_under_another_name_is_no_identity_leakage(splits):
    matchers, crops = Matchers(), splits["train"]
    clean = matchers.read_crops(crops, range(8))
    watchlist = build_watchlists(matchers, [crops], [])[IRIS_CODE]
    protocol = VerificationProtocol(crops.rows[:8], crops.rows[:8])
    (search,) = watchlist.search({"restored": clean}, protocol, clean).values()
    assert search.matched.all() and not search.leaked.any()


def test_an_external_matcher_is_judged_on_its_own_scale_and_leaves_no_image(judge, monkeypatch):
    monkeypatch.setattr(
        threshold, "can_bound_far", lambda *_: True
    )  # Both thresholds are empirical.
    Path("my matcher.py").write_text(SIMILARITY)
    results, checks = judge(list, command=f"{sys.executable} 'my matcher.py'")
    for name in ("auc", "tar_at_far_0_01", "tar_at_threshold"):
        built_in, external = (
            matcher.metrics["degraded"][name]
            for matcher in (results.main, results.others[EXTERNAL])
        )
        assert external.value == pytest.approx(built_in.value, abs=0.005)
    assert EXTERNAL in {check.matcher for check in checks}
    assert not list(paths.MATCHING.iterdir())
