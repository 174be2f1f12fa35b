import numpy as np
import pytest

from biorestore.iris.matchers.pairwise import FAILURE_DISTANCE, distance_matrix


@pytest.mark.parametrize("shape", [(64, 128), (8, 8, 64), (3, 15)])
def test_the_products_equal_rolling_and_round_to_the_exact_counts(shape):
    probes, gallery = (
        np.random.default_rng(count).integers(-1, 2, (count, *shape)).astype(np.float32)
        for count in (3, 5)
    )
    probes[0] = gallery[0] = 1  # The largest product that there can be.
    rolled = [np.roll(probes, shift, axis=-1).reshape(3, -1) for shift in range(-6, 7)]
    rolled, flat, scored = np.stack(rolled), gallery.reshape(5, -1).T, []

    def score(products, shared, size):
        scored.extend([products, shared, size])
        return products

    distances = distance_matrix(probes, gallery, np.abs, score, 6)
    products, shared, size = scored
    assert np.abs(products - rolled @ flat).max() < 0.05
    assert (shared == np.abs(rolled) @ np.abs(flat)).all()
    assert size == len(flat)
    assert (distances == products.min(axis=0)).all()


def test_a_table_of_several_blocks_keeps_each_pair_in_its_place():
    probes, gallery = ([[x, 1] for x in range(700)], [[400, x] for x in range(300)])
    expected = np.inner(probes, gallery)
    expected[::7] = expected[:, ::7] = FAILURE_DISTANCE
    sides = (
        [np.array(x)[:, None].repeat(2, axis=1) if n % 7 else None for n, x in enumerate(side)]
        for side in (probes, gallery)
    )
    distances = distance_matrix(*sides, np.ones_like, lambda products, *_: products / 2, 0)
    assert (distances == expected).all()
