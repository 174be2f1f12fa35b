"""The mask of a normalized iris, and the blurs that wrap round it."""

import math

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from biorestore.iris.normalization import (
    ANGLES,
    RINGS,
    circular_blur,
    local_mean,
    normalize,
)
from pipeline.core.seeds import rng_for
from tests.stand_ins import eye_frame


def test_a_lowered_lid_is_masked():
    wide, narrow = (normalize(*eye_frame(1, openness=share)).visible for share in (1, 0.7))
    top, side = np.s_[:, 176:208], np.s_[:16, :8]
    assert narrow[top].mean() < wide[top].mean() - 0.2
    assert narrow[side].mean() > 0.8


@pytest.mark.parametrize(("angular", "radial"), [(1, 1), (2, 2), (8, 0), (1.5, 1), (12, 1)])
@pytest.mark.parametrize("channels", [(), (8,)])
def test_circular_blur_is_scipys_gaussian_wrapped_round_the_iris(angular, radial, channels):
    values = rng_for("blur").random((RINGS, ANGLES, *channels))
    expected = gaussian_filter(values, (radial, angular), mode=("mirror", "wrap"), axes=(0, 1))
    np.testing.assert_allclose(circular_blur(values, angular, radial), expected, atol=1e-5)


def test_local_mean_ignores_hidden_pixels_and_is_zero_far_from_visible_ones():
    visible = rng_for("mask").random((RINGS, ANGLES)) < 0.7
    visible[:, 100:160] = False
    mean = local_mean(np.where(visible, 5.0, 255.0), visible, angular_sigma=3)
    np.testing.assert_allclose(mean[:, :100], 5, rtol=1e-5)
    assert not mean[:, 115:145].any()


def test_local_mean_is_the_weighted_mean_of_visible_neighbours():
    values, visible = np.zeros((RINGS, ANGLES)), np.zeros((RINGS, ANGLES), bool)
    visible[:, [-1, 2]], values[:, -1] = True, 1  # One and two columns from column 0.
    near, far = math.exp(-1 / 8), math.exp(-4 / 8)
    mean = local_mean(values, visible, angular_sigma=2)
    np.testing.assert_allclose(mean[:, 0], near / (near + far), rtol=1e-5)
