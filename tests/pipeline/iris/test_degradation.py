import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from pipeline.core.seeds import rng_for
from pipeline.iris.degradation import Degradation

NOISE = rng_for(0).integers(256, size=(256, 256), dtype=np.uint8)


def line(size):
    image = np.zeros((size, size), np.uint8)
    image[:, size // 2] = 255
    return image


def test_a_seed_fixes_the_result_and_another_changes_it():
    first, again, other = (Degradation(motion=15, noise=3, seed=s).apply(NOISE) for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "step", [{"motion": 15}, {"sigma": 9}, {"defocus": 8}, {"resolution": 0.25}]
)
def test_no_step_shifts_the_image(step):
    square = np.pad(np.full((32, 32), 255, np.uint8), 112)
    for seed in range(5):
        degraded = Degradation(**step, seed=seed).apply(square)
        assert not np.array_equal(degraded, square)
        assert center_of_mass(degraded) == pytest.approx((127.5, 127.5), abs=0.6)


@pytest.mark.parametrize("size", [128, 256])
def test_sigma_is_a_deviation_on_a_truncated_kernel_and_scales_with_the_image(size):
    degradation = Degradation(sigma=10)
    profile = degradation.apply(line(size))[0]
    spread = np.sqrt(np.average((np.arange(size) - size // 2) ** 2, weights=profile))
    assert spread * 256 / size == pytest.approx(degradation.blur, rel=0.1)


def test_only_the_capture_model_adds_what_cameras_do():
    paper, capture = (
        [Degradation.draw(model, rng_for(n)) for n in range(400)] for model in ("paper", "capture")
    )
    assert np.mean([bool(degradation.sigma) for degradation in paper]) == pytest.approx(
        0.5, abs=0.08
    )
    for name in ("defocus", "noise", "jpeg_quality"):
        assert not any(getattr(degradation, name) for degradation in paper)
        assert any(getattr(degradation, name) for degradation in capture)
