import cv2
import numpy as np
import pytest
from scipy.stats import gennorm

from pipeline.metrics.no_reference import PristineModel, fit_aggd, niqe, niqe_features, piqe


def texture(seed, side=192):
    """Detail at every scale, as in a photograph."""
    random = np.random.default_rng(seed)
    layers = (cv2.resize(random.normal(0, 14, (n, n)), (side, side)) for n in (6, 12, 24, 48, 96))
    return np.dstack([(128 + sum(layers)).clip(0, 255).astype(np.uint8)] * 3)


@pytest.mark.parametrize("shape", [0.6, 1, 2])
def test_the_fit_recovers_a_known_distribution(shape):
    values = np.abs(gennorm.rvs(shape, size=300_000, random_state=0))
    values[:100_000] *= -1
    values[100_000:] *= 2
    assert fit_aggd(values) == pytest.approx((shape, 1, 2), rel=0.05)


def test_blur_and_noise_each_score_worse_than_the_original():
    features = np.vstack([niqe_features(texture(seed), 32) for seed in range(8)])
    pristine, image = PristineModel(features.mean(axis=0), np.cov(features.T)), texture(9, 192)
    noisy = (image + np.random.default_rng(0).normal(0, 25, (192, 192, 1))).clip(0, 255)
    for degraded in (cv2.GaussianBlur(image, (0, 0), 3), noisy.astype(np.uint8)):
        assert niqe(degraded, pristine) > 2 * niqe(image, pristine)
        assert piqe(degraded) > piqe(image) + 10


def test_a_blank_face_of_one_block_scores_the_worst_and_not_nan():
    blank = np.zeros((96, 96, 3), np.uint8)
    assert piqe(blank) == 100
    assert np.isfinite(niqe(blank, PristineModel(np.zeros(36), np.eye(36))))
