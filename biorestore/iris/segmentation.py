"""Iris segmentation: the pupil and the limbus in a near-infrared frame, from any camera.

The search starts from the pupil, whose edge is the clearest in a sharp frame. Blur and glare can
all but erase a pupil, so there is a second search, which starts from the limbus.
"""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass

import cv2
import numpy as np

from biorestore.circles import Circle, Iris
from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels
from biorestore.iris.circle_fitting import SIDE_ARCS
from biorestore.iris.limbus_first import find_limbus_first, has_glare
from biorestore.iris.pupil_edge import PupilEdge, measure_pupil_edge
from biorestore.iris.pupil_first import find_pupil_first

NO_IRIS = "no iris found"
OFF_AXIS = "the eye doesn't face the camera: capture it again, looking straight into the lens"
_MIN_SIDE = 32
_RAISED_BLACK = 20  # A frame whose darkest grey reaches this gets a second try, without its haze.
_MIN_PAINTED_SHARE = 0.02


@dataclass(frozen=True)
class _Eye:
    iris: Iris
    edge: PupilEdge


def segment(frame: Pixels, validate: bool = True) -> Iris:
    """Finds the pupil and the limbus, of the sharper eye if there are two.

    Raises UnusableImageError if the frame shows no iris, or an eye that is turned too far aside.

    With `validate` off, it gives the best fit from the pupil outwards, whatever that shows. This
    is how the matchers that judge restoration segment a frame that is known to show an eye.
    """
    if not validate:
        if iris := _from_the_pupil(frame, validate=False):
            return iris
        raise UnusableImageError(NO_IRIS)
    if not (eye := _find_eye(frame)):
        raise UnusableImageError(NO_IRIS)
    if not eye.edge.is_sharp:
        eye = min([eye, *_eyes_beside(frame, eye.iris.limbus)], key=lambda eye: eye.edge.width)
    if eye.edge.is_turned_too_far:
        raise UnusableImageError(OFF_AXIS)
    return eye.iris


def _find_eye(frame: Pixels, needs_clear_pupil: bool = False) -> _Eye | None:
    eye = _measured(frame, _from_the_pupil(frame, validate=True))
    if eye is None and needs_clear_pupil:
        return None
    is_dazzled = eye is not None and has_glare(frame, eye.iris)
    if eye is None or is_dazzled or not eye.edge.is_sharp:
        # The first fit is the more exact, unless it took the pupil's blurred edge for the limbus.
        least_radius = 0 if eye is None or is_dazzled else 1.25 * eye.iris.limbus.radius
        fits = (find_limbus_first(version, least_radius) for version in _versions(frame))
        second = next(filter(None, fits), None)
        if second and second.limbus.radius > least_radius:
            eye = _measured(frame, second)
    if eye and _is_cut(frame, eye.iris):
        return _Eye(_fit_whole_side(frame, eye.iris), eye.edge)
    return eye


def _measured(frame: Pixels, iris: Iris | None) -> _Eye | None:
    return _Eye(iris, measure_pupil_edge(frame, iris)) if iris else None


def _eyes_beside(frame: Pixels, limbus: Circle) -> Iterator[_Eye]:
    """Searches to the left and the right of an iris, where there is room for a sharper one."""
    left, right = (max(0, round(limbus.x + side * limbus.radius)) for side in (-1, 1))
    for start, part in ((0, frame[:, :left]), (right, frame[:, right:])):
        has_room = part.shape[1] > 2.5 * limbus.radius
        eye = _find_eye(part, needs_clear_pupil=True) if has_room else None
        if eye and 0.75 < eye.iris.limbus.radius / limbus.radius < 1.33:
            yield _Eye(eye.iris.moved(start, 0), eye.edge)


def _from_the_pupil(frame: Pixels, validate: bool) -> Iris | None:
    fits = (find_pupil_first(version, validate) for version in _versions(frame))
    return next(filter(None, fits), None)


def _versions(frame: Pixels) -> Iterator[Pixels]:
    """The frame, and then versions without what may hide that the pupil is its darkest part."""
    if min(frame.shape) < _MIN_SIDE:
        return
    yield frame
    black = round(float(np.quantile(frame[::2, ::2], 0.001)))
    if black >= _RAISED_BLACK:
        yield frame.clip(min=black) - black
    elif black == 0:  # Software paints masked lids, or the corners of a turned frame, black.
        _, regions = cv2.connectedComponents(
            np.pad(frame == 0, 1, constant_values=1).view(np.uint8)
        )
        is_painted = regions[1:-1, 1:-1] == regions[0, 0]
        if _MIN_PAINTED_SHARE < is_painted.mean() < 1:
            yield np.where(is_painted, np.uint8(np.median(frame[~is_painted])), frame)


def _is_cut(frame: Pixels, iris: Iris) -> bool:
    """Whether the frame lacks most of one of the two arcs on which a limbus is fitted."""
    # A ring close to the pupil may be the collarette, taken for a limbus that isn't in the frame.
    is_narrow = iris.pupil.radius > 0.6 * iris.limbus.radius
    radius = iris.limbus.radius * (1.5 if is_narrow else 1)
    x = iris.limbus.x + radius * np.cos(SIDE_ARCS)
    return bool(np.mean((x < 0) | (x > frame.shape[1] - 1)) > 0.35)


def _fit_whole_side(frame: Pixels, iris: Iris) -> Iris:
    """Fits the limbus again, with the mirror image of its whole side in place of its cut side."""
    middle = int(np.clip(round(iris.pupil.x), 0, frame.shape[1] - 1))
    half = frame[:, middle:] if 2 * middle < frame.shape[1] else frame[:, middle::-1]
    half = half[:, : round(3 * iris.limbus.radius)]
    if fit := _from_the_pupil(np.hstack([half[:, :0:-1], half]), validate=False):
        fit = fit.moved(iris.pupil.x - fit.limbus.x, 0)
        is_same_pupil = math.dist(astuple(fit.pupil), astuple(iris.pupil)) < iris.pupil.radius / 3
        if is_same_pupil and fit.limbus.radius > 0.8 * iris.limbus.radius:
            return Iris(iris.pupil, fit.limbus)
    return iris
