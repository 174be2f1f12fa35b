"""Tells an iris from a nostril, a spectacle lens or a dark spot in a picture of something else."""

from dataclasses import dataclass

import cv2
import numpy as np

from pipeline.data.images import Pixels, UnusableImageError
from pipeline.iris.geometry import Iris, crop, sample
from pipeline.iris.locate import NO_IRIS, Fit, best_fit

# Between the irises of training and validation people and other pictures: see docs/engineer/restoring.md.
_MIN_RINGS, _MIN_LIMBUS = 0.31, 0.5
_RAISED_BLACK = 20
_RIGHT = np.radians(np.linspace(5, 50, 12))  # Below the horizontal, where lashes seldom reach.
_SIDES = np.concatenate([_RIGHT, np.pi - _RIGHT])
_OUTWARDS = np.linspace(-0.2, 1.25, 24)  # The pupil's edge is at 0 and the limbus at 1.
_IRIS, _LIMBUS, _OUTER = slice(6, 16), slice(16, 22), slice(8, None)


@dataclass(frozen=True)
class Likeness:
    """From how brightness rises along rays, each over how much the rays differ."""

    rings: float  # The rise from pupil to sclera, times the fit's evidence.
    limbus: float  # The rise at the limbus above that within the iris: a spot has no second edge.


def find_iris(frame: Pixels) -> Iris:
    """Raises UnusableImageError unless the frame shows one."""
    try:
        return _convincing(frame)
    except UnusableImageError:
        # Haze, or a camera's raised black level, hides how dark the pupil is.
        if (black := round(float(np.quantile(frame[::2, ::2], 0.001)))) < _RAISED_BLACK:
            raise
        return _convincing(frame.clip(min=black) - black)


def _convincing(frame: Pixels) -> Iris:
    fit = best_fit(frame)
    found = likeness(frame, fit)
    if found.rings < _MIN_RINGS or found.limbus < _MIN_LIMBUS:
        raise UnusableImageError(NO_IRIS)
    return fit.iris


def likeness(frame: Pixels, fit: Fit) -> Likeness:
    window, inner = crop(frame, fit.iris, radii=2.6, size=104)
    plain = cv2.medianBlur(window, 7)  # Without glints and lashes.
    image = np.log(cv2.GaussianBlur(plain, (0, 0), 1.5).astype(np.float32) + 10)
    pupil, limbus = (circle.points(_SIDES)[:, None] for circle in (inner.pupil, inner.limbus))
    rises = np.diff(sample(image, *(pupil + _OUTWARDS[:, None] * (limbus - pupil))), axis=0)
    common = np.median(rises, axis=1)
    scatter = np.abs(rises - common[:, None]) + 1e-6
    return Likeness(
        rings=float(fit.evidence * np.abs(common).mean() / scatter.mean()),
        limbus=float((common[_LIMBUS].max() - common[_IRIS].min()) / scatter[_OUTER].mean()),
    )
