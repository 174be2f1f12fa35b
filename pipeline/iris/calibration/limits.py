"""Sets a model's quality limits, by damaging validation crops until restoration fails."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels, resize
from biorestore.iris.geometry import Iris, crop_iris
from biorestore.iris.matchers.iris_code import encode_frame, hamming_distances
from biorestore.iris.quality import Quality, QualityLimits, measure_quality
from biorestore.iris.restoration import CropNetwork
from biorestore.iris.segmentation import segment
from pipeline.core.errors import UserError
from pipeline.core.progress import track
from pipeline.core.seeds import rng_for
from pipeline.data.manifest import ManifestRow, sample_per_eye
from pipeline.data.shards import Shards
from pipeline.iris.degradation import Degradation, remove_texture
from pipeline.metrics.verification import VerificationProtocol, accepts

_MAX_EYES, _CROPS_PER_EYE = 100, 4  # Of each data set.
_CLEAN_SHARE_RESTORED = 0.02  # The rest of the clean crops are left unchanged.
_FEATURELESS_SHARE_REFUSED = 0.95


@dataclass(frozen=True)
class _Segmented:
    row: ManifestRow
    frame: Pixels
    iris: Iris
    quality: Quality


Corruption = Callable[[_Segmented, np.random.Generator], Pixels]


def calibrate_limits(
    datasets: Sequence[Shards], restore: CropNetwork, window_radii: float, threshold: float
) -> QualityLimits:
    """A restored crop counts as a match if its iris code lies within `threshold`."""
    crops = [
        (shards.rows[index], shards.image(index))
        for shards in datasets
        for index in sample_per_eye(shards.rows, _CROPS_PER_EYE, _MAX_EYES)
    ]
    clean = list(_segment_all(crops))
    rows = [capture.row for capture in clean]
    if not (rows and VerificationProtocol(rows, rows).genuine.any()):
        raise UserError(
            "The model's limits need two images of one validation eye: add more captures, or "
            "raise iris_crop.val_fraction."
        )
    gallery, size = [encode_frame(capture.frame) for capture in clean], len(clean[0].frame)

    def match_rates(probes: list[_Segmented]) -> list[float]:
        """For each restored probe, the share of its eye's other images that it matches.

        A probe whose eye has no other image gets 0.5, which doesn't move the limit.
        """
        codes = [
            encode_frame(restore([crop_iris(probe.frame, probe.iris, window_radii, size)[0]])[0])
            for probe in track(probes, "Setting limits", len(probes))
        ]
        genuine = VerificationProtocol([probe.row for probe in probes], rows).genuine
        accepted = accepts(hamming_distances(codes, gallery), threshold)
        return [
            float(matched[mates].mean()) if mates.any() else 0.5
            for matched, mates in zip(accepted, genuine, strict=True)
        ]

    occluded, degraded, featureless = (
        _corrupt_all(clean, corrupt) for corrupt in (_occlude, _degrade_severely, _make_featureless)
    )

    def featureless_texture(in_focus: bool) -> float:
        textures = [
            capture.quality.texture
            for capture in featureless
            if capture.quality.is_in_focus == in_focus
        ]
        return _quantile(textures, _FEATURELESS_SHARE_REFUSED)

    return QualityLimits(
        window_radii=window_radii,
        min_visible=break_even(
            [capture.quality.visible for capture in occluded], match_rates(occluded)
        ),
        min_texture=max(
            break_even([capture.quality.texture for capture in degraded], match_rates(degraded)),
            featureless_texture(in_focus=False),
        ),
        min_fine_texture=featureless_texture(in_focus=True),
        good_focus=_quantile([capture.quality.focus for capture in clean], _CLEAN_SHARE_RESTORED),
        good_texture=_quantile(
            [capture.quality.texture for capture in clean], _CLEAN_SHARE_RESTORED
        ),
    )


def break_even(values: Sequence[float], match_rates: Sequence[float]) -> float:
    """The lower limit on `values` at which refused failures most outnumber refused matches.

    If no limit gains anything, it is the lowest value seen, since nothing is known below that.
    """
    order = np.argsort(values, kind="stable")
    net_gain = np.cumsum([0, *(1 - 2 * np.take(match_rates, order))])[:-1]
    return float(np.take(values, order)[net_gain.argmax()]) if len(order) else 0


def _quantile(values: list[float], share: float) -> float:
    return float(np.quantile(values or [0], share))


def _segment_all(frames: Iterable[tuple[ManifestRow, Pixels]]) -> Iterator[_Segmented]:
    """Skips a frame that can't be segmented, since it is refused whatever the limits are."""
    for row, frame in frames:
        with suppress(UnusableImageError):
            iris = segment(frame)
            yield _Segmented(row, frame, iris, measure_quality(frame, iris))


def _corrupt_all(clean: list[_Segmented], corrupt: Corruption) -> list[_Segmented]:
    frames = (
        (capture.row, corrupt(capture, rng_for("limits", capture.row.key))) for capture in clean
    )
    return list(_segment_all(frames))


def _degrade_severely(capture: _Segmented, random: np.random.Generator) -> Pixels:
    """Applies blur, low resolution and noise, each from none to far worse than in training."""
    small = resize(
        _blur(capture.frame, 0.07, random), round(random.uniform(64, len(capture.frame)))
    )
    noisy = random.normal(small, 14 * random.random() ** 2)
    return np.asarray(noisy.round().clip(0, 255), np.uint8)


def _occlude(capture: _Segmented, random: np.random.Generator) -> Pixels:
    """Closes both eyelids, at most as far as the pupil."""
    down, across = np.indices(capture.frame.shape) / len(capture.frame) - 0.5
    opening = random.uniform(0.08, 0.25) - 0.3 * across**2
    lids = np.where(np.abs(down) < opening, capture.frame, np.quantile(capture.frame, 0.9))
    return _blur(lids.astype(np.uint8), 0.02, random)


def _make_featureless(capture: _Segmented, random: np.random.Generator) -> Pixels:
    """Removes the texture, then adds noise and JPEG. Any texture restored from it is invented."""
    frame = remove_texture(capture.frame, capture.iris)
    # Compressed noise is no longer independent from pixel to pixel, and passes for texture.
    noise, quality = random.uniform(0, 6), int(random.integers(50, 100))
    return Degradation(noise=noise, jpeg_quality=quality, seed=quality).apply(frame)


def _blur(image: Pixels, max_sigma: float, random: np.random.Generator) -> Pixels:
    """`max_sigma` is a share of the image's side."""
    sigma = random.uniform(0.001, max_sigma) * len(image)
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.uint8)
