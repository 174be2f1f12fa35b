"""Tells an iris from a nostril, a spectacle lens or a dark spot in an image of something else."""

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.circles import Circle, Iris
from biorestore.images.pixels import Pixels
from biorestore.iris.circle_fitting import FULL_CIRCLE, median, ring_median
from biorestore.iris.geometry import Floats, bilinear_sample, crop_iris

# These thresholds separate the irises of training and validation people from other things.
_MIN_RING_SCORE, _MIN_LIMBUS_SCORE = 0.31, 0.5
_MIN_BLURRED_SCORE = 7
_RIGHT_ARC = np.radians(np.linspace(5, 50, 12))  # Below the horizontal, where lashes are rare.
_SIDE_ARCS = np.concatenate([_RIGHT_ARC, np.pi - _RIGHT_ARC])
_RADIAL_POSITIONS = np.linspace(-0.2, 1.25, 24)  # The pupil's edge is at 0 and the limbus at 1.
_IRIS, _LIMBUS, _OUTER = slice(6, 16), slice(16, 22), slice(8, None)  # Stretches of a ray.
# Ten steps lead from the pupil's edge, in row 2, to the limbus, in row 12.
_BLURRED_POSITIONS = np.linspace(-0.2, 1.2, 15)


def looks_like_an_iris(frame: Pixels, iris: Iris, evidence: float) -> bool:
    """Whether brightness rises alike along all rays from the pupil, with an edge at the limbus.

    `evidence` is the segmentation's own confidence.
    """
    crop, cropped_iris = crop_iris(frame, iris, radii=2.6, size=104)
    cleaned = cv2.medianBlur(crop, 7)  # Without glints and lashes.
    image = np.log(cv2.GaussianBlur(cleaned, (0, 0), 1.5).astype(np.float32) + 10)
    pupil, limbus = (
        circle.points(_SIDE_ARCS)[:, None] for circle in (cropped_iris.pupil, cropped_iris.limbus)
    )
    rises = np.diff(
        bilinear_sample(image, *(pupil + _RADIAL_POSITIONS[:, None] * (limbus - pupil))), axis=0
    )
    median_rise = median(rises)
    scatter = np.abs(rises - median_rise[:, None]) + 1e-6
    ring_score = evidence * np.abs(median_rise).mean() / scatter.mean()
    # The rise at the limbus above that within the iris: a dark spot has no second edge.
    limbus_score = (median_rise[_LIMBUS].max() - median_rise[_IRIS].min()) / scatter[_OUTER].mean()
    return bool(ring_score >= _MIN_RING_SCORE and limbus_score >= _MIN_LIMBUS_SCORE)


def blurred_iris_evidence(smooth: Floats, opened: Floats, unknown: Floats, iris: Iris) -> float:
    """How clear the limbus is, or 0 unless this is an iris, however blurred.

    Blur takes away a pupil's darkness and every sharp edge, so this asks for neither. It asks for
    what blur leaves: two round edges, and between them a level band that is alike on all rays.
    `smooth` is the image without lashes, `opened` is without glints, and `unknown` is NaN where
    they show nothing.
    """
    pupil, limbus = (circle.points(_SIDE_ARCS)[:, None] for circle in (iris.pupil, iris.limbus))
    x, y = pupil + _BLURRED_POSITIONS[:, None] * (limbus - pupil)
    seen = np.isfinite(bilinear_sample(unknown, x[:13], y[:13])).all(axis=0)
    if seen.mean() < 0.3 or not 0.18 < iris.pupil.radius / iris.limbus.radius < 0.7:
        return 0
    rays = np.log(bilinear_sample(smooth, x, y)[:, seen] + 10)
    rises = np.diff(rays, axis=0)
    rise = median(rises)
    scatter = np.abs(rises - rise[:, None]) + 1e-4
    # Each edge's rise above that within the iris, against how much the rays differ.
    pupil_score = (rise[:4].max() - rise[4:10].min()) / scatter[:10].mean()
    limbus_score = (rise[10:].max() - rise[4:10].min()) / scatter[5:].mean()
    limbus_contrast = median(rays[14] - rays[9])
    has_two_edges = (
        pupil_score > 4
        and limbus_score > 1.8
        and median(rays[6] - rays[0]) > 0.08
        and limbus_contrast > 0.15
    )
    is_level = (
        scatter[4:].mean() < 0.045
        and rays[6:10].std(axis=1).mean() < 0.2
        # A letter's stroke makes the brightness fall again.
        and -rise[2:].clip(max=0).sum() < 0.25 * rise[2:].clip(min=0).sum()
    )
    if not (has_two_edges and is_level):
        return 0

    grey = float(np.exp(median(rays[7])))
    pupil_roundness = _roundness(opened + unknown, iris.pupil, FULL_CIRCLE, grey)
    limbus_roundness = _roundness(smooth + unknown, iris.limbus, _SIDE_ARCS, grey)
    if pupil_roundness < 0.82 or limbus_roundness < 0.65:
        return 0
    # Other things may pass each of those tests narrowly, but an iris passes most of them widely.
    score = np.abs(rise).mean() / scatter.mean() * np.sqrt(pupil_score * limbus_score)
    score *= pupil_roundness**4 * limbus_roundness * seen.mean()
    if ring_median(opened, iris.pupil, 0.2) + 10 > grey:
        score /= 2  # The light middle may be a glint, but may be the hole in a letter.
    return float(rise[11:13].sum() * limbus_roundness) if score >= _MIN_BLURRED_SCORE else 0


def _roundness(image: Floats, circle: Circle, angles: NDArray[np.floating], grey: float) -> float:
    """The mean cosine between a circle's normal and the gradient. A faint edge counts less."""
    x, y = circle.points(angles)
    dx, dy = (
        bilinear_sample(image, x + right, y + down) - bilinear_sample(image, x - right, y - down)
        for right, down in ((1, 0), (0, 1))
    )
    cosines = (dx * np.cos(angles) + dy * np.sin(angles)) / (np.hypot(dx, dy) + 0.005 * grey)
    return float(np.nansum(cosines) / max(np.isfinite(cosines).sum(), len(angles) / 3))
