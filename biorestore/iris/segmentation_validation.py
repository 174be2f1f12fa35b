"""Tells an iris from a nostril, a spectacle lens or a dark spot in an image of something else."""

import cv2
import numpy as np

from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Iris, bilinear_sample, crop_iris

# These thresholds separate the irises of training and validation people from other things.
_MIN_RING_SCORE, _MIN_LIMBUS_SCORE = 0.31, 0.5
_RIGHT_ARC = np.radians(np.linspace(5, 50, 12))  # Below the horizontal, where lashes are rare.
_SIDE_ARCS = np.concatenate([_RIGHT_ARC, np.pi - _RIGHT_ARC])
_RADIAL_POSITIONS = np.linspace(-0.2, 1.25, 24)  # The pupil's edge is at 0 and the limbus at 1.
_IRIS, _LIMBUS, _OUTER = slice(6, 16), slice(16, 22), slice(8, None)  # Stretches of a ray.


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
    median_rise = np.median(rises, axis=1)
    scatter = np.abs(rises - median_rise[:, None]) + 1e-6
    ring_score = evidence * np.abs(median_rise).mean() / scatter.mean()
    # The rise at the limbus above that within the iris: a dark spot has no second edge.
    limbus_score = (median_rise[_LIMBUS].max() - median_rise[_IRIS].min()) / scatter[_OUTER].mean()
    return bool(ring_score >= _MIN_RING_SCORE and limbus_score >= _MIN_LIMBUS_SCORE)
