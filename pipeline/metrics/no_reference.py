"""Quality with no reference: NIQE (Mittal and others, 2013), PIQE (Venkatanath and others, 2015).

Both read an image's locally normalised brightness, and both are lower for a better image.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy.special import gamma

from biorestore.images.pixels import Pixels
from pipeline.core.downloads import download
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
_PIQE_BLOCK, _SEGMENT, _ACTIVE, _FLAT = 16, 6, 0.1, 0.1


@dataclass(frozen=True)
class PristineModel:
    """The mean and covariance of NIQE's 36 features over flawless photographs."""

    mean: Values
    covariance: Values

    @classmethod
    def published(cls) -> Self:
        with np.load(download(_URL, _SHA256, _FILE_NAME)) as file:
            return cls(file["mu_pris_param"].ravel(), file["cov_pris_param"])


def niqe(image: Pixels, pristine: PristineModel, stride: int = 16) -> float:
    """The published `stride` is the block's 96 px, at which a face has one block and no spread."""
    features = niqe_features(image, stride)
    pooled = (pristine.covariance + np.cov(features.T, ddof=min(1, len(features) - 1))) / 2
    gap = pristine.mean - features.mean(axis=0)
    return float(np.sqrt(gap @ np.linalg.pinv(pooled) @ gap))


def niqe_features(image: Pixels, stride: int) -> Values:
    """(blocks, 36), at the image's size and at half of it."""
    whole = luma(image).round()[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
    half = Image.fromarray(whole.astype(np.float32)).resize(
        (whole.shape[1] // 2, len(whole) // 2), Image.Resampling.BICUBIC
    )
    scales = []
    for plane, factor in ((whole, 1), (np.asarray(half, np.float64), 2)):
        side, step = _NIQE_BLOCK // factor, stride // factor
        blocks = sliding_window_view(_mscn(plane), (side, side))[::step, ::step]
        scales.append([_block_features(block) for block in blocks.reshape(-1, side, side)])
    return np.hstack(scales)


def _block_features(block: Values) -> list[float]:
    shape, left, right = fit_aggd(block)
    features = [shape, (left + right) / 2]
    for offset in _NEIGHBOURS:
        shape, left, right = fit_aggd(block * np.roll(block, offset, axis=(0, 1)))
        features += [shape, (right - left) * gamma(2 / shape) / gamma(1 / shape), left, right]
    return features


def fit_aggd(values: Values) -> tuple[float, float, float]:
    """The shape and the two scales of an asymmetric generalised Gaussian, by its moments."""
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
    """From 0 to 100: the mean distortion of the blocks that have any detail."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float64)
    grey = np.pad(grey, [(0, -length % _PIQE_BLOCK) for length in grey.shape], mode="symmetric")
    plane = _mscn((255 * grey / max(1, grey.max())).round())
    distortions = []
    for top, left in product(*(range(0, length, _PIQE_BLOCK) for length in plane.shape)):
        block = plane[top : top + _PIQE_BLOCK, left : left + _PIQE_BLOCK]
        if (variance := block.var(ddof=1)) > _ACTIVE:
            distortions.append(_has_flat_edge(block) * (1 - variance) + _is_noisy(block) * variance)
    return float(100 * (sum(distortions) + 1) / (len(distortions) + 1))


def _has_flat_edge(block: Values) -> bool:
    edges = np.array([block[0], block[-1], block[:, 0], block[:, -1]])
    return bool((sliding_window_view(edges, _SEGMENT, axis=1).std(axis=2, ddof=1) < _FLAT).any())


def _is_noisy(block: Values) -> bool:
    """As in the authors' code, the centre is columns 7 and 8, and the surround all but 7 and 9."""
    middle = _PIQE_BLOCK // 2
    surround = np.delete(block, [middle - 1, middle + 1], axis=1)
    contrast = block[:, middle - 1 : middle + 1].std(ddof=1) / (surround.std(ddof=1) + 1e-12)
    deviation = block.std(ddof=1)
    return bool(deviation > 2 * abs(deviation - contrast) / max(deviation, contrast))


def _mscn(plane: Values) -> Values:
    mean, square = (
        cv2.GaussianBlur(values, (7, 7), 7 / 6, borderType=cv2.BORDER_REPLICATE)
        for values in (plane, plane**2)
    )
    return np.asarray((plane - mean) / (np.sqrt(np.abs(square - mean**2)) + 1), np.float64)
