"""Thresholds, on distances whose true false-accept rate is known."""

import numpy as np
import pytest
from scipy.stats import norm

from biorestore.iris.matchers.iris_code import CERTAIN_MATCH
from pipeline.data.manifest import ManifestRow
from pipeline.iris.calibration.threshold import TARGET_FAR, impostor_pairs, safe_threshold
from pipeline.metrics.verification import threshold_at_far

IMPOSTORS = norm(0.45, 0.02)


def distances(eyes, seed=0):
    upper = np.triu(IMPOSTORS.rvs((eyes, eyes), random_state=seed), 1)
    return upper + upper.T


def threshold(table, sources=()):
    rows = [ManifestRow("", person=str(number)) for number in range(len(table))]
    return safe_threshold(table, impostor_pairs(table, rows), rows, sources)


@pytest.mark.parametrize("eyes", [4, 10, 25])
def test_a_few_hundred_pairs_or_less_give_no_unsafe_threshold(eyes):
    tables = [distances(eyes, seed) for seed in range(100)]
    nearest = [threshold_at_far(table[table > 0], TARGET_FAR) for table in tables]
    assert IMPOSTORS.cdf(nearest).mean() > 2 * TARGET_FAR
    assert IMPOSTORS.cdf([threshold(table) for table in tables]).mean() < TARGET_FAR
    assert np.median([threshold(table) for table in tables]) > 0.3


def test_with_next_to_no_pairs_only_a_clear_match_is_accepted():
    assert [threshold(distances(eyes)) for eyes in range(4)] == [CERTAIN_MATCH] * 4
    assert threshold(np.ones((20, 20))) == CERTAIN_MATCH


def test_many_eyes_give_the_rate_itself():
    assert IMPOSTORS.cdf(threshold(distances(400))) == pytest.approx(TARGET_FAR, rel=0.3)


def test_one_eye_under_two_names_doesnt_drag_the_threshold_down():
    table = distances(30)
    before = threshold(table)
    table[0, 1] = table[1, 0] = 0.1
    assert threshold(table) == pytest.approx(before, abs=0.001)


def test_a_large_base_set_doesnt_hide_a_camera_with_more_alike_eyes():
    table = distances(412)
    table[:12, :12] -= 0.03
    assert threshold(table) > 0.38
    assert threshold(table, ["site"] * 12 + ["base"] * 400) == threshold(table[:12, :12]) < 0.35
