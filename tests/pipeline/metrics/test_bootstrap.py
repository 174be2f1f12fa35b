import numpy as np
import pytest

from pipeline.metrics.bootstrap import Bootstrap


def test_people_are_resampled_whole_and_differences_pair():
    people = [f"p{person:02}" for person in range(20) for _ in range(6)]
    bootstrap = Bootstrap(people, 200)
    values = np.repeat(np.random.default_rng(0).normal(size=20), 6)
    before, after = bootstrap.mean(values, people), bootstrap.mean(values + 0.1, people)
    assert np.ptp(before.interval) == pytest.approx(3.92 * values.std() / np.sqrt(20), rel=0.2)
    assert (after - before).interval == pytest.approx((0.1, 0.1))
