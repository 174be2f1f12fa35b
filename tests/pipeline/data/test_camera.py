import numpy as np
import pytest

from pipeline.data import psf
from pipeline.data.camera import Camera

RNG = np.random.default_rng(0)
NOISELESS = 1e12


def deviations(kernel):
    """Along the PSF's shortest and longest axes."""
    points = np.indices(kernel.shape).reshape(2, -1)
    return np.sqrt(np.linalg.eigvalsh(np.cov(points, aweights=kernel.ravel(), ddof=0)))


@pytest.mark.parametrize(("gamma", "grey"), [(1, 100), (2.2, 200 * 0.5 ** (1 / 2.2))])
def test_a_lens_averages_light_and_not_grey_levels(gamma, grey):
    stripes = np.tile(np.uint8([0, 200]), (20, 10))
    camera = Camera(np.float32([[0.25, 0.5, 0.25]]), gamma, electrons=NOISELESS)
    assert camera.capture(stripes, RNG)[10, 10] == round(grey)


def test_a_point_of_light_shows_the_psf_the_right_way_round():
    point, lens = np.zeros((9, 9), np.uint8), np.float32([[0, 0, 0.25], [0, 0, 0], [0, 0.75, 0]])
    point[4, 4] = 200
    seen = Camera(lens, gamma=1, electrons=NOISELESS).capture(point, RNG)
    assert np.array_equal(seen[3:6, 3:6], 200 * lens)


def test_noise_has_poissons_variance():
    for level in (40, 160):
        flat = Camera(gamma=1, electrons=255).capture(np.full((200, 200), level, np.uint8), RNG)
        assert flat.var() == pytest.approx(level, rel=0.05)  # One electron is one grey level.


def test_a_saturated_glint_can_hold_more_light_than_white():
    glint, lens = np.zeros((31, 31), np.uint8), np.full((5, 5), 1 / 25, np.float32)
    glint[15, 15] = 255
    camera = Camera(lens, gamma=1, electrons=NOISELESS, highlights=10)
    assert camera.capture(glint, RNG)[15, 15] == 102


@pytest.mark.parametrize("draw", [psf.geometric_defocus, psf.wave_defocus])
def test_defocus_spreads_light_as_a_disc_of_its_radius_does(draw):
    spread = np.mean([deviations(draw(16, RNG)) for _ in range(20)])
    assert spread == pytest.approx(16 / 2, rel=0.1)


@pytest.mark.parametrize("draw", [psf.bezier_shake, psf.random_walk_shake])
def test_shake_is_a_curved_path_of_its_length(draw):
    across, along = np.median([deviations(draw(30, RNG)) for _ in range(40)], axis=0)
    assert 0.7 * 30 / 12**0.5 < along < 1.05 * 30 / 12**0.5  # A straight, even path has the most.
    assert 0.6 < across < along / 2


@pytest.mark.parametrize(
    "draw",
    [
        psf.geometric_defocus,
        psf.wave_defocus,
        psf.gaussian,
        psf.bezier_shake,
        psf.random_walk_shake,
    ],
)
@pytest.mark.parametrize("length", [0.3, 12, 150])
def test_a_blur_neither_moves_nor_dims_the_image(draw, length):
    kernel = psf.combined(draw(length, RNG), psf.bezier_shake(5, RNG))
    centre = (np.indices(kernel.shape) * kernel).sum(axis=(1, 2))
    assert kernel.sum() == pytest.approx(1, abs=1e-4)
    assert centre == pytest.approx([len(kernel) // 2] * 2, abs=0.1)
