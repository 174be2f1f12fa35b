"""Tells an iris from a nostril, a spectacle lens or a dark spot in an image of something else."""

import cv2
import numpy as np

from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Iris, bilinear_sample, crop_iris

# These lie between the irises of training and validation people, and images of other things.
_MIN_RINGS, _MIN_LIMBUS = 0.31, 0.5
_RIGHT = np.radians(np.linspace(5, 50, 12))  # Below the horizontal, where lashes seldom reach.
_SIDES = np.concatenate([_RIGHT, np.pi - _RIGHT])
_OUTWARDS = np.linspace(-0.2, 1.25, 24)  # The pupil's edge is at 0 and the limbus at 1.
_IRIS, _LIMBUS, _OUTER = slice(6, 16), slice(16, 22), slice(8, None)


def looks_like_an_iris(frame: Pixels, iris: Iris, evidence: float) -> bool:
    """Judges by how brightness rises along rays from the pupil, against how much the rays differ.

    `evidence` is the segmentation's own confidence.
    """
    window, inner = crop_iris(frame, iris, radii=2.6, size=104)
    plain = cv2.medianBlur(window, 7)  # Without glints and lashes.
    image = np.log(cv2.GaussianBlur(plain, (0, 0), 1.5).astype(np.float32) + 10)
    pupil, limbus = (circle.points(_SIDES)[:, None] for circle in (inner.pupil, inner.limbus))
    rises = np.diff(
        bilinear_sample(image, *(pupil + _OUTWARDS[:, None] * (limbus - pupil))), axis=0
    )
    common = np.median(rises, axis=1)
    scatter = np.abs(rises - common[:, None]) + 1e-6
    rings = evidence * np.abs(common).mean() / scatter.mean()
    # The rise at the limbus above that within the iris: a dark spot has no second edge.
    limbus_edge = (common[_LIMBUS].max() - common[_IRIS].min()) / scatter[_OUTER].mean()
    return bool(rings >= _MIN_RINGS and limbus_edge >= _MIN_LIMBUS)
