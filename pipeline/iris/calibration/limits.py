"""Sets a model's quality limits, by damaging validation frames until restoring stops helping."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from biorestore.circles import Iris
from biorestore.errors import UnusableImageError
from biorestore.images.pixels import ImageData, Pixels
from biorestore.iris.matchers.iris_code import encode, encode_frame, hamming_distances
from biorestore.iris.normalization import normalize
from biorestore.iris.quality import Quality, QualityLimits, measure_quality
from biorestore.iris.restoration import IrisRestorer
from pipeline.core.errors import UserError
from pipeline.core.progress import track
from pipeline.core.seeds import rng_for
from pipeline.data.manifest import ManifestRow, sample_per_eye
from pipeline.data.shards import Shards
from pipeline.iris.cameras import training_camera
from pipeline.iris.datasets.frames import read_frame
from pipeline.iris.degradation import Degradation, remove_texture
from pipeline.metrics.verification import VerificationProtocol, accepts

_MAX_EYES, _FRAMES_PER_EYE = 100, 2  # Of each data set.
_CLEAN_SHARE_RESTORED = 0.02  # The rest of the clean frames are left unchanged.
_FEATURELESS_SHARE_LEFT = 0.95


@dataclass(frozen=True)
class _Segmented:
    row: ManifestRow
    frame: Pixels
    iris: Iris
    quality: Quality


_Frames = Iterable[tuple[ManifestRow, Pixels]]
Corruption = Callable[[_Segmented, np.random.Generator], Pixels]


def calibrate_limits(
    datasets: Sequence[Shards], restore: IrisRestorer, threshold: float
) -> QualityLimits:
    """`restore` has no limits yet. A frame matches if its iris code lies within `threshold`."""
    window_radii = restore.limits.window_radii
    frames = (
        (shards.rows[index], read_frame(shards, index, window_radii)[0])
        for shards in datasets
        for index in sample_per_eye(shards.rows, _FRAMES_PER_EYE, _MAX_EYES)
    )
    clean = list(_segment_all(frames, restore))
    rows = [capture.row for capture in clean]
    if not (rows and VerificationProtocol(rows, rows).genuine.any()):
        raise UserError(
            "The model's limits need two images of one validation eye: add more captures, or "
            "raise iris_crop.val_fraction."
        )
    gallery = [encode(normalize(capture.frame, capture.iris)) for capture in clean]

    def gains(probes: list[_Segmented]) -> list[float]:
        """How much restoring raises the share of its eye's images that each probe matches."""
        results = (restore(ImageData(probe.frame)) for probe in probes)
        after = [
            encode_frame(result.output.pixels) if result.output else None
            for result in track(results, "Setting limits", len(probes))
        ]
        before = [encode_frame(probe.frame) for probe in probes]
        genuine = VerificationProtocol([probe.row for probe in probes], rows).genuine
        was, now = (
            (accepts(hamming_distances(codes, gallery), threshold) & genuine).sum(axis=1)
            for codes in (before, after)
        )
        return list((now - was) / genuine.sum(axis=1).clip(min=1))

    occluded, degraded, featureless = (
        list(_segment_all(_corrupt_all(clean, corrupt), restore))
        for corrupt in (_occlude, _degrade, _make_featureless)
    )

    def featureless_texture(in_focus: bool) -> float:
        textures = [
            capture.quality.texture
            for capture in featureless
            if capture.quality.is_in_focus == in_focus
        ]
        return _quantile(textures, _FEATURELESS_SHARE_LEFT)

    return QualityLimits(
        window_radii=window_radii,
        min_visible=break_even([capture.quality.visible for capture in occluded], gains(occluded)),
        min_texture=max(
            break_even([capture.quality.texture for capture in degraded], gains(degraded)),
            featureless_texture(in_focus=False),
        ),
        min_fine_texture=featureless_texture(in_focus=True),
        good_focus=_quantile([capture.quality.focus for capture in clean], _CLEAN_SHARE_RESTORED),
        good_texture=_quantile(
            [capture.quality.texture for capture in clean], _CLEAN_SHARE_RESTORED
        ),
    )


def break_even(values: Sequence[float], gains: Sequence[float]) -> float:
    """The lower limit on `values` that avoids the most loss from restoring.

    If no limit avoids any, it is the lowest value seen, since nothing is known below that.
    """
    order = np.argsort(values, kind="stable")
    avoided = np.cumsum([0, *-np.take(gains, order)])[:-1]
    return float(np.take(values, order)[avoided.argmax()]) if len(order) else 0


def _quantile(values: list[float], share: float) -> float:
    return float(np.quantile(values or [0], share))


def _segment_all(frames: _Frames, restore: IrisRestorer) -> Iterator[_Segmented]:
    """Skips a frame that can't be segmented, since it is refused whatever the limits are."""
    for row, frame in frames:
        with suppress(UnusableImageError):
            iris = restore.segment(frame)
            yield _Segmented(row, frame, iris, measure_quality(frame, iris))


def _corrupt_all(clean: list[_Segmented], corrupt: Corruption) -> _Frames:
    return (
        (capture.row, corrupt(capture, rng_for("limits", capture.row.key))) for capture in clean
    )


def _degrade(capture: _Segmented, random: np.random.Generator) -> Pixels:
    return training_camera(capture.iris.limbus.radius, random).capture(capture.frame, random)


def _occlude(capture: _Segmented, random: np.random.Generator) -> Pixels:
    """Closes both eyelids, at most as far as the pupil, and then degrades the frame."""
    limbus, (y, x) = capture.iris.limbus, np.indices(capture.frame.shape)
    opening = random.uniform(0.2, 0.6) - 0.13 * ((x - limbus.x) / limbus.radius) ** 2
    is_open = np.abs(y - limbus.y) < opening * limbus.radius
    lids = np.where(is_open, capture.frame, np.quantile(capture.frame, 0.9))
    return _degrade(replace(capture, frame=lids.astype(np.uint8)), random)


def _make_featureless(capture: _Segmented, random: np.random.Generator) -> Pixels:
    """Removes the texture, then adds noise and JPEG. Any texture restored from it is invented."""
    frame = remove_texture(capture.frame, capture.iris)
    # Compressed noise is no longer independent from pixel to pixel, and passes for texture.
    noise, quality = random.uniform(0, 6), int(random.integers(50, 100))
    return Degradation(noise=noise, jpeg_quality=quality, seed=quality).apply(frame)
