"""The quick operators, against plain forms of them."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from biorestore.iris.circle_fitting import correlate, edge_strength, median, ring_templates
from pipeline.core.seeds import rng_for

NOISE = rng_for(0).standard_normal((14, 40), np.float32)


@pytest.mark.parametrize("count", [1, 7, 40])
def test_the_median_is_numpys(count):
    assert np.array_equal(median(NOISE[:, :count]), np.median(NOISE[:, :count], axis=1))


def test_edge_strength_is_the_mean_signed_root():
    assert edge_strength(np.float32([[9, -4, 0, 1], [0, 0, 0, 0]])) == pytest.approx([0.5, 0])


@pytest.mark.parametrize(("radius", "sides_only"), [(4, False), (6.7, False), (13.4, True)])
def test_correlating_in_strips_is_correlating_at_once(radius, sides_only):
    for kernel in ring_templates(radius, sides_only):
        for border, mode in ((cv2.BORDER_CONSTANT, "constant"), (cv2.BORDER_REFLECT_101, "mirror")):
            expected = ndimage.correlate(NOISE, kernel, mode=mode)
            assert correlate(NOISE, kernel, border) == pytest.approx(expected, abs=1e-6)
