import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from scipy.signal import fftconvolve

from models.iris.deconvolution import (
    ESTIMATOR_SIZE,
    PSF_REACH,
    VIEW,
    Deconvolution,
    Optics,
    OpticsEstimator,
    optics_loss,
    resample,
)

SIDE = 2 * PSF_REACH + 1
Y, X = np.indices((SIDE, SIDE)) - PSF_REACH
DISC = (np.hypot(X, Y) < 7) / (np.hypot(X, Y) < 7).sum()
# An L, which no mirror or transposition leaves as it is.
HOOK = ((Y == 2) & (X > -9) & (X <= 4) | (X == 4) & (Y > -5) & (Y < 2)) / 19
NOISE = gaussian_filter(np.random.default_rng(0).normal(size=(ESTIMATOR_SIZE + SIDE - 1,) * 2), 2)
SCENE = 0.5 + 0.08 * NOISE / NOISE.std()


def as_crop(grey):
    return torch.tensor(2 * grey - 1, dtype=torch.float32)[None, None]


def error_left(psf, assumed_psf=None, assumed_gamma=2.2, black_rows=0):
    """Of the blur's error. SciPy blurs a larger scene, so the crop's surroundings are unknown."""
    sharp = as_crop(SCENE[PSF_REACH:-PSF_REACH, PSF_REACH:-PSF_REACH])
    blurred = as_crop(fftconvolve(SCENE**2.2, psf, "valid") ** (1 / 2.2))
    blurred[..., :black_rows, :] = -1
    assumed = torch.tensor(psf if assumed_psf is None else assumed_psf.copy(), dtype=torch.float32)
    optics = Optics((assumed + 1e-12).log().flatten()[None], torch.tensor([assumed_gamma]))
    change = Deconvolution(ESTIMATOR_SIZE)(blurred, optics)[:, :1]
    assert not change[..., :black_rows, :].any()
    middle = np.s_[..., black_rows + 12 : -12, 12:-12]
    return float((blurred + change - sharp)[middle].std() / (blurred - sharp)[middle].std())


@pytest.mark.parametrize("psf", [DISC, HOOK])
@pytest.mark.parametrize("black_rows", [0, 20])
def test_a_known_blur_is_undone_up_to_the_frames_edge(psf, black_rows):
    assert error_left(psf, black_rows=black_rows) < 0.5  # The disc's zeros lose the rest.


@pytest.mark.parametrize("wrong", [HOOK[::-1, ::-1], HOOK.T, HOOK[:, ::-1]])
def test_the_psfs_orientation_matters(wrong):
    assert error_left(HOOK, wrong) > 2 * error_left(HOOK)


def test_a_black_crop_gives_no_change():
    assert torch.equal(Deconvolution(64)(-torch.ones(1, 1, 256, 256)), torch.zeros(1, 2, 64, 64))


def test_the_estimator_learns_to_read_a_blur_from_a_glint():
    torch.manual_seed(0)
    glint = np.full((VIEW + SIDE - 1,) * 2, 0.02)
    glint[50:55, 54:59] = 1
    psfs = torch.tensor(np.array([DISC, HOOK, HOOK.T]), dtype=torch.float32)
    views = torch.cat([as_crop(fftconvolve(glint, psf, "valid") ** 0.5) for psf in psfs.numpy()])
    estimator = OpticsEstimator()
    optimizer = torch.optim.Adam(estimator.parameters(), 3e-4)
    for _ in range(200):
        optimizer.zero_grad()
        optics_loss(estimator(views), psfs, torch.full((3,), 2.0)).backward()
        optimizer.step()
    found = estimator(views)
    assert torch.cdist(found.psf.flatten(1), psfs.flatten(1)).argmin(dim=1).tolist() == [0, 1, 2]
    assert found.gamma.tolist() == pytest.approx([2] * 3, abs=0.2)


def test_resampling_upwards_is_bicubic():
    images = torch.rand(2, 2, 16, 16)
    expected = F.interpolate(images, 64, mode="bicubic")
    assert torch.allclose(resample(images, 64), expected, atol=1e-5)
