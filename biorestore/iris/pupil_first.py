"""Finds an iris from its pupil outwards, which is exact wherever the pupil has a clear edge.

A ring template on gradient directions proposes pupils of every size. Daugman's operator then fits
each pupil and the limbus around it, and the pair with the strongest evidence wins. Directions, not
magnitudes, keep the search independent of exposure and blur.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from biorestore.circles import Circle, Iris
from biorestore.images.pixels import Pixels
from biorestore.iris.circle_fitting import (
    FULL_CIRCLE,
    SIDE_ARCS,
    correlate,
    disc,
    gaussian_blur,
    integrodifferential,
    median,
    rescale,
    ring_median,
    ring_templates,
    sample_rings,
)
from biorestore.iris.geometry import Floats, crop_box
from biorestore.iris.segmentation_validation import looks_like_an_iris

_MIN_IRIS_RADIUS = 18
_RING_RADII = (4.0, 4.75, 5.65, 6.7)  # One octave; the image pyramid supplies the others.
_MAX_CANDIDATES = 4
_MIN_RING_AGREEMENT = 0.45
_MAX_PUPIL_LIGHTNESS = 0.35  # From the frame's darkest grey, 0, to its brightest, 1.
# In the window in which circles are fitted, the proposed pupil always has this radius.
_FITTING_RADIUS = 20.0
_PUPIL_WINDOW_RADII = 5.5  # A square this wide holds every pixel that the pupil's fit depends on.
_MIN_DILATION, _MAX_DILATION = 0.16, 0.78  # Pupil radius over iris radius.
_MIN_PUPIL_CONTRAST, _MIN_LIMBUS_CONTRAST = 0.04, 0.004
_MIN_EVIDENCE = 0.05  # Noise reaches 0.04; degraded irises of validation people start at 0.11.


@dataclass(frozen=True)
class _Fit:
    iris: Iris
    evidence: float  # How round and dark the pupil is, and how clear the limbus.


def find_pupil_first(frame: Pixels, validate: bool) -> Iris | None:
    image = frame.astype(np.float32)
    best = None
    for proposal, roundness in _propose_pupils(image):
        least_evidence = best.evidence if best else _MIN_EVIDENCE
        best = _fit_iris(image, proposal, roundness, least_evidence) or best
    if best is None or (validate and not looks_like_an_iris(frame, best.iris, best.evidence)):
        return None
    return best.iris


def _propose_pupils(image: Floats) -> Iterator[tuple[Circle, float]]:
    """Yields dark discs, the likeliest first, each with how round its edge is, from 0 to 1."""
    darkest, brightest = np.percentile(image[::4, ::4], (0.1, 98)).tolist()
    candidates: list[tuple[float, float, Circle]] = []
    scale = 0.5
    while min(image.shape) * scale >= 3 * _RING_RADII[0]:
        level = cv2.morphologyEx(rescale(image, scale), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        dx, dy = cv2.Sobel(level, -1, 1, 0), cv2.Sobel(level, -1, 0, 1)
        magnitude = cv2.magnitude(dx, dy) + 0.1 * (brightest - darkest) + 1e-3
        dx, dy = dx / magnitude, dy / magnitude
        for radius in _RING_RADII:
            ring_x, ring_y, inside = ring_templates(radius)
            agreement = correlate(dx, ring_x) + correlate(dy, ring_y)
            grey = correlate(level, inside, cv2.BORDER_REFLECT_101)
            lightness = (grey - darkest) / (brightest - darkest + 1e-3)
            score = agreement - 0.7 * lightness
            y, x = np.unravel_index(score.argmax(), score.shape)
            if agreement[y, x] > _MIN_RING_AGREEMENT and lightness[y, x] < _MAX_PUPIL_LIGHTNESS:
                circle = Circle(float(x), float(y), radius).scaled(1 / scale)
                candidates.append((float(score[y, x]), float(agreement[y, x]), circle))
        scale /= 2
    chosen: list[Circle] = []
    best = max((score for score, _, _ in candidates), default=0)
    for score, roundness, circle in sorted(candidates, key=lambda item: -item[0]):
        if len(chosen) == _MAX_CANDIDATES or score < best - 0.3:
            return
        if not any(_is_same_circle(circle, other) for other in chosen):
            chosen.append(circle)
            yield circle, roundness


def _fit_iris(
    image: Floats, proposal: Circle, roundness: float, least_evidence: float
) -> _Fit | None:
    """Refines a proposed pupil and fits the limbus around it, unless either is too faint."""
    x, y = round(proposal.x), round(proposal.y)
    reach = round(1.2 * proposal.radius / _MIN_DILATION)
    left, top = max(0, x - reach), max(0, y - reach)
    scale = _FITTING_RADIUS / proposal.radius
    window = rescale(image[top : y + reach, left : x + reach], scale)

    pupil, pupil_grey, iris_grey = _fit_pupil(window, proposal.moved(-left, -top).scaled(scale))
    pupil_contrast = (iris_grey - pupil_grey) / (iris_grey + pupil_grey + 20)
    if pupil_contrast < _MIN_PUPIL_CONTRAST:
        return None
    pupil_evidence = roundness**2 * pupil_contrast
    least_contrast = max(_MIN_LIMBUS_CONTRAST, (least_evidence / pupil_evidence) ** 2)
    if not (fit := _fit_limbus(window, pupil, iris_grey, least_contrast)):
        return None
    limbus, limbus_contrast = fit
    iris = Iris(pupil, limbus).scaled(1 / scale).moved(left, top)
    if iris.limbus.radius < _MIN_IRIS_RADIUS:
        return None
    return _Fit(iris, pupil_evidence * limbus_contrast**0.5)


def _fit_pupil(window: Floats, pupil: Circle) -> tuple[Circle, float, float]:
    """Refines the pupil, coarse to fine. Returns it, and the grey levels inside and outside it."""
    # An opening removes the glints, whose edges are the strongest in the frame.
    box = crop_box(Iris(pupil, pupil), _PUPIL_WINDOW_RADII)
    near = np.s_[max(0, box.top) : box.top + box.height, max(0, box.left) : box.left + box.width]
    image = window.copy()
    image[near] = gaussian_blur(cv2.morphologyEx(window[near], cv2.MORPH_OPEN, disc(9)), 0.8)
    for step, span in ((1.2, 6.0), (0.3, 1.2)):
        offsets = np.arange(-3, 4) * step
        radii = np.arange(pupil.radius - span - 1, pupil.radius + span + 1.01, min(step, 0.5))
        pupil, _ = integrodifferential(image, pupil, offsets, offsets, radii, FULL_CIRCLE, lag=2)
    return pupil, ring_median(image, pupil, 0.65), ring_median(image, pupil, 1.3)


def _fit_limbus(
    window: Floats, pupil: Circle, iris_grey: float, least_contrast: float
) -> tuple[Circle, float] | None:
    """Fits the limbus around the pupil, coarse to fine. Returns it, and the contrast across it.

    It gives up as soon as that contrast can't exceed `least_contrast`.
    """
    # A median removes lashes and crypts; the logarithm evens out the two sides' lighting.
    image = np.log(gaussian_blur(cv2.medianBlur(window, 5), 1.0) + 0.2 * iris_grey + 1)
    # Radii in even ratios judge a large limbus, whose edge is wide, as fairly as a small one.
    smallest, largest = _end_of_pupil_edge(image, pupil), pupil.radius / _MIN_DILATION
    radii = np.exp(np.arange(np.log(smallest), np.log(largest), 0.02))
    # With the pupil as light as the iris, an off-centre circle can't borrow the pupil's edge.
    image = np.maximum(image, ring_median(image, pupil, smallest / pupil.radius) - 0.1)
    if np.ptp(image) <= least_contrast:
        return None
    dx, dy = np.arange(-3, 4) * 1.5, np.arange(-1, 2) * 1.5
    limbus, contrast = integrodifferential(image, pupil, dx, dy, radii, SIDE_ARCS, lag=2)
    if contrast <= least_contrast:
        return None

    radii = limbus.radius * np.exp(np.arange(-0.08, 0.08, 0.005))
    fine = np.arange(-2, 3) * 0.5
    limbus, _ = integrodifferential(image, limbus, fine, fine * 1.5, radii, SIDE_ARCS, lag=6)
    return limbus, contrast


def _end_of_pupil_edge(image: Floats, pupil: Circle) -> float:
    """The radius at which brightness levels off, which is further out in a blurred frame."""
    radii = pupil.radius + np.arange(round(pupil.radius))
    rise = np.diff(median(sample_rings(image, pupil, radii, SIDE_ARCS)))
    levelled_off = (rise[:-1] < 0.08 * rise[0]) | (rise[1:] > rise[:-1])
    return max(float(radii[levelled_off.argmax()]), pupil.radius / _MAX_DILATION)


def _is_same_circle(first: Circle, second: Circle) -> bool:
    near = np.hypot(first.x - second.x, first.y - second.y) < 0.6 * max(first.radius, second.radius)
    return bool(near and 0.7 < first.radius / second.radius < 1.43)
