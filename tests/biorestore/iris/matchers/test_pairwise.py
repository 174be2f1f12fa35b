import numpy as np
import pytest

from biorestore.iris.matchers.pairwise import (
    FAILURE_DISTANCE,
    circular_correlation,
    distance_matrix,
)


@pytest.mark.parametrize("shape", [(64, 128), (8, 8, 64), (3, 15)])
def test_turned_products_are_those_of_rolling_and_round_to_the_exact_counts(shape):
    left, right = (
        np.random.default_rng(count).integers(-1, 2, (count, *shape)).astype(np.float32)
        for count in (3, 5)
    )
    left[0] = right[0] = 1  # The largest product that there can be.
    rolled = [np.roll(left, turn, axis=-1).reshape(3, -1) for turn in range(-6, 7)]
    expected = np.stack(rolled) @ right.reshape(5, -1).T
    assert np.abs(circular_correlation(left, right, 6) - expected).max() < 0.05


def test_a_table_of_several_blocks_keeps_each_pair_in_its_place():
    probes, gallery = np.arange(700.0), np.arange(1100.0)
    expected = probes[:, None] * 2000 + gallery
    expected[::7] = expected[:, ::7] = FAILURE_DISTANCE
    sides = ([None if x % 7 == 0 else x for x in side] for side in (probes, gallery))
    assert (distance_matrix(lambda a, b: a[:, None] * 2000 + b, *sides) == expected).all()
