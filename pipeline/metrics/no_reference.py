"""No-reference image quality: NIQE and PIQE, which are both lower for a better image.

NIQE is by Mittal and others (2013), and PIQE by Venkatanath and others (2015).
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy.special import gamma

from biorestore.downloads import download
from biorestore.images.pixels import Pixels
from pipeline.metrics.bootstrap import Values
from pipeline.metrics.psnr import luma

_FILE_NAME = "niqe_pris_params.npz"
_URL = (
    "https://raw.githubusercontent.com/XPixelGroup/BasicSR/"
    f"8d56e3a045f9fb3e1d8872f92ee4a4f07f886b0a/basicsr/metrics/{_FILE_NAME}"
)
_SHA256 = "2a7c182a68c9e7f1b2e2e5ec723279d6f65d912b6fcaf37eb2bf03d7367c4296"
_NIQE_BLOCK = 96
_NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1))
_SHAPES = np.arange(0.2, 10.001, 0.001)
_RATIOS = gamma(2 / _SHAPES) ** 2 / (gamma(1 / _SHAPES) * gamma(3 / _SHAPES))
_PIQE_BLOCK, _EDGE_SEGMENT = 16, 6
_ACTIVE_VARIANCE, _FLAT_DEVIATION = 0.1, 0.1


@dataclass(frozen=True)
class PristineModel:
    """The mean and covariance of NIQE's 36 features over pristine photographs."""

    mean: Values
    covariance: Values

    @classmethod
    def published(cls) -> Self:
        with np.load(download(_URL, _SHA256, _FILE_NAME)) as file:
            return cls(file["mu_pris_param"].ravel(), file["cov_pris_param"])


def niqe(image: Pixels, pristine: PristineModel, stride: int = 16) -> float:
    """The distance of the image's block statistics from those of pristine photographs.

    The paper's stride is a whole block of 96 px. A small face would then have one block and no
    covariance, so the blocks overlap here.
    """
    features = niqe_features(image, stride)
    pooled = (pristine.covariance + np.cov(features.T, ddof=min(1, len(features) - 1))) / 2
    difference = pristine.mean - features.mean(axis=0)
    return float(np.sqrt(difference @ np.linalg.pinv(pooled) @ difference))


def niqe_features(image: Pixels, stride: int) -> Values:
    """Returns (blocks, 36): 18 features at full size, and 18 at half size."""
    full = luma(image).round()[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
    half = Image.fromarray(full.astype(np.float32)).resize(
        (full.shape[1] // 2, len(full) // 2), Image.Resampling.BICUBIC
    )
    scales = []
    for plane, factor in ((full, 1), (np.asarray(half, np.float64), 2)):
        side, step = _NIQE_BLOCK // factor, stride // factor
        blocks = sliding_window_view(_mscn(plane), (side, side))[::step, ::step]
        scales.append([_block_features(block) for block in blocks.reshape(-1, side, side)])
    return np.hstack(scales)


def fit_aggd(values: Values) -> tuple[float, float, float]:
    """Fits an asymmetric generalised Gaussian by moments: its shape, left scale and right scale."""
    left, right = (
        np.sqrt(np.square(side).sum() / max(1, side.size)) + 1e-12
        for side in (values[values < 0], values[values > 0])
    )
    skew = left / right
    ratio = np.abs(values).mean() ** 2 / (np.square(values).mean() + 1e-24)
    ratio *= (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shape = float(_SHAPES[np.abs(_RATIOS - ratio).argmin()])
    to_scale = np.sqrt(gamma(1 / shape) / gamma(3 / shape))
    return shape, float(left * to_scale), float(right * to_scale)


def piqe(image: Pixels) -> float:
    """The mean distortion of the spatially active blocks, from 0 to 100."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float64)
    grey = np.pad(grey, [(0, -length % _PIQE_BLOCK) for length in grey.shape], mode="symmetric")
    plane = _mscn((255 * grey / max(1, grey.max())).round())
    distortions = []
    for top, left in product(*(range(0, length, _PIQE_BLOCK) for length in plane.shape)):
        block = plane[top : top + _PIQE_BLOCK, left : left + _PIQE_BLOCK]
        if (variance := block.var(ddof=1)) > _ACTIVE_VARIANCE:
            distortions.append(_has_flat_edge(block) * (1 - variance) + _is_noisy(block) * variance)
    return float(100 * (sum(distortions) + 1) / (len(distortions) + 1))


def _block_features(block: Values) -> list[float]:
    shape, left, right = fit_aggd(block)
    features = [shape, (left + right) / 2]
    for offset in _NEIGHBOURS:
        shape, left, right = fit_aggd(block * np.roll(block, offset, axis=(0, 1)))
        features += [shape, (right - left) * gamma(2 / shape) / gamma(1 / shape), left, right]
    return features


def _has_flat_edge(block: Values) -> bool:
    edges = np.array([block[0], block[-1], block[:, 0], block[:, -1]])
    segments = sliding_window_view(edges, _EDGE_SEGMENT, axis=1)
    return bool((segments.std(axis=2, ddof=1) < _FLAT_DEVIATION).any())


def _is_noisy(block: Values) -> bool:
    """As in the authors' code, the centre is columns 7 and 8, and the surround all but 7 and 9."""
    middle = _PIQE_BLOCK // 2
    surround = np.delete(block, [middle - 1, middle + 1], axis=1)
    contrast = block[:, middle - 1 : middle + 1].std(ddof=1) / (surround.std(ddof=1) + 1e-12)
    deviation = block.std(ddof=1)
    return bool(deviation > 2 * abs(deviation - contrast) / max(deviation, contrast))


def _mscn(plane: Values) -> Values:
    """Mean-subtracted, contrast-normalised (MSCN) coefficients."""
    mean, square = (
        cv2.GaussianBlur(values, (7, 7), 7 / 6, borderType=cv2.BORDER_REPLICATE)
        for values in (plane, plane**2)
    )
    return np.asarray((plane - mean) / (np.sqrt(np.abs(square - mean**2)) + 1), np.float64)
