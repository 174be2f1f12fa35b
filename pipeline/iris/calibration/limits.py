"""Sets a Gformer's limits on validation people, by spoiling their crops past all restoring."""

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

_EYES, _CROPS_PER_EYE = 100, 4  # Of each data set.
_CLEAN_SHARE_RESTORED, _EMPTY_SHARE_REFUSED = 0.02, 0.95


@dataclass(frozen=True)
class _Segmented:
    row: ManifestRow
    frame: Pixels
    iris: Iris
    quality: Quality


Corruption = Callable[[_Segmented, np.random.Generator], Pixels]


def calibrate_limits(
    sets: Sequence[Shards], restore: CropNetwork, window_radii: float, threshold: float
) -> QualityLimits:
    """`threshold` is the iris code's, at which a restored crop counts as matching."""
    crops = [
        (shards.rows[index], shards.image(index))
        for shards in sets
        for index in sample_per_eye(shards.rows, _CROPS_PER_EYE, _EYES)
    ]
    clean = list(_segment_all(crops))
    rows = [seen.row for seen in clean]
    if not (rows and VerificationProtocol(rows, rows).genuine.any()):
        raise UserError(
            "The model's limits need two images of one validation eye: add more captures, or "
            "raise iris_crop.val_fraction."
        )
    gallery, size = [encode_frame(seen.frame) for seen in clean], len(clean[0].frame)

    def match_rates(probes: list[_Segmented]) -> list[float]:
        """Of each, restored, with the other images of its eye. With none, a half: no vote."""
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

    hidden, faded, empty = (
        _corrupt_all(clean, how) for how in (_occlude, _degrade_severely, _make_featureless)
    )

    def empty_texture(fine: bool) -> float:
        alike = [seen.quality.texture for seen in empty if seen.quality.is_in_focus == fine]
        return _quantile(alike, _EMPTY_SHARE_REFUSED)

    return QualityLimits(
        window_radii=window_radii,
        min_visible=break_even([seen.quality.visible for seen in hidden], match_rates(hidden)),
        min_texture=max(
            break_even([seen.quality.texture for seen in faded], match_rates(faded)),
            empty_texture(fine=False),
        ),
        min_fine_texture=empty_texture(fine=True),
        good_focus=_quantile([seen.quality.focus for seen in clean], _CLEAN_SHARE_RESTORED),
        good_texture=_quantile([seen.quality.texture for seen in clean], _CLEAN_SHARE_RESTORED),
    )


def break_even(values: Sequence[float], match_rates: Sequence[float]) -> float:
    """The limit that refuses the most failures for the fewest matches.

    If no limit gains anything, it is the lowest value seen, since nothing is known below that.
    """
    order = np.argsort(values, kind="stable")
    gained = np.cumsum([0, *(1 - 2 * np.take(match_rates, order))])[:-1]
    return float(np.take(values, order)[gained.argmax()]) if len(order) else 0


def _quantile(values: list[float], share: float) -> float:
    return float(np.quantile(values or [0], share))


def _segment_all(frames: Iterable[tuple[ManifestRow, Pixels]]) -> Iterator[_Segmented]:
    """A frame in which no iris is found is refused whatever the limits are."""
    for row, frame in frames:
        with suppress(UnusableImageError):
            iris = segment(frame)
            yield _Segmented(row, frame, iris, measure_quality(frame, iris))


def _corrupt_all(clean: list[_Segmented], spoil: Corruption) -> list[_Segmented]:
    frames = ((seen.row, spoil(seen, rng_for("limits", seen.row.key))) for seen in clean)
    return list(_segment_all(frames))


def _degrade_severely(seen: _Segmented, random: np.random.Generator) -> Pixels:
    """Out of focus, distant and noisy, each from not at all to far worse than in training."""
    small = resize(_blurred(seen.frame, 0.07, random), round(random.uniform(64, len(seen.frame))))
    noisy = random.normal(small, 14 * random.random() ** 2)
    return np.asarray(noisy.round().clip(0, 255), np.uint8)


def _occlude(seen: _Segmented, random: np.random.Generator) -> Pixels:
    """Both lids drawn in, as far as the pupil."""
    down, across = np.indices(seen.frame.shape) / len(seen.frame) - 0.5
    opening = random.uniform(0.08, 0.25) - 0.3 * across**2
    lids = np.where(np.abs(down) < opening, seen.frame, np.quantile(seen.frame, 0.9))
    return _blurred(lids.astype(np.uint8), 0.02, random)


def _make_featureless(seen: _Segmented, random: np.random.Generator) -> Pixels:
    """One grey in place of the pattern, then noise and JPEG: anything restored is invented."""
    frame = remove_texture(seen.frame, seen.iris)
    # Compressed noise is no longer independent from pixel to pixel, and passes for a pattern.
    noise, quality = random.uniform(0, 6), int(random.integers(50, 100))
    return Degradation(noise=noise, jpeg_quality=quality, seed=quality).apply(frame)


def _blurred(image: Pixels, most: float, random: np.random.Generator) -> Pixels:
    """`most` is the largest sigma, as a share of the side."""
    sigma = random.uniform(0.001, most) * len(image)
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.uint8)
