import numpy as np
import pytest

from biorestore.iris.matchers.pairwise import (
    FAILURE_DISTANCE,
    circular_correlation,
    distance_matrix,
)


@pytest.mark.parametrize("shape", [(64, 128), (8, 8, 64), (3, 15)])
def test_circular_correlation_equals_rolling_and_rounds_to_the_exact_counts(shape):
    probes, gallery = (
        np.random.default_rng(count).integers(-1, 2, (count, *shape)).astype(np.float32)
        for count in (3, 5)
    )
    probes[0] = gallery[0] = 1  # The largest product that there can be.
    rolled = [np.roll(probes, shift, axis=-1).reshape(3, -1) for shift in range(-6, 7)]
    expected = np.stack(rolled) @ gallery.reshape(5, -1).T
    assert np.abs(circular_correlation(probes, gallery, 6) - expected).max() < 0.05


def test_a_table_of_several_blocks_keeps_each_pair_in_its_place():
    probes, gallery = np.arange(700.0), np.arange(1100.0)
    expected = probes[:, None] * 2000 + gallery
    expected[::7] = expected[:, ::7] = FAILURE_DISTANCE
    sides = ([None if x % 7 == 0 else x for x in side] for side in (probes, gallery))
    assert (distance_matrix(lambda a, b: a[:, None] * 2000 + b, *sides) == expected).all()
