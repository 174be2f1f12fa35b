"""Iris segmentation: the pupil and the limbus in a near-infrared frame, from any camera.

A ring template on gradient directions proposes pupils of every size. Daugman's operator then fits
each pupil and the limbus around it, and the pair with the strongest evidence wins. Directions, not
magnitudes, keep the search independent of exposure and blur.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Circle, Floats, Iris, bilinear_sample
from biorestore.iris.segmentation_validation import looks_like_an_iris

NO_IRIS = "no iris found"
_MIN_IRIS_RADIUS = 18
_RAISED_BLACK = 20  # A frame whose darkest grey reaches this gets a second try, without its haze.
_RING_RADII = (4.0, 4.75, 5.65, 6.7)  # One octave; the image pyramid supplies the others.
_MAX_CANDIDATES = 4
_MIN_RING_AGREEMENT = 0.45
_MAX_PUPIL_LIGHTNESS = 0.35  # From the frame's darkest grey, 0, to its brightest, 1.
# In the window in which circles are fitted, the proposed pupil always has this radius.
_FITTING_RADIUS = 20.0
_MIN_DILATION, _MAX_DILATION = 0.16, 0.78  # Pupil radius over iris radius.
_MIN_PUPIL_CONTRAST, _MIN_LIMBUS_CONTRAST = 0.04, 0.004
_MIN_EVIDENCE = 0.05  # Noise reaches 0.04; degraded irises of validation people start at 0.11.
_FULL_CIRCLE = np.linspace(0, 2 * np.pi, 48, endpoint=False)
# Lids hide the limbus above and, less often, below: look to the sides.
_RIGHT_ARC = np.radians(np.linspace(-25, 50, 16))
_SIDE_ARCS = np.concatenate([_RIGHT_ARC, np.pi - _RIGHT_ARC])


@dataclass(frozen=True)
class _Fit:
    iris: Iris
    evidence: float  # How round and dark the pupil is, and how clear the limbus.


def segment(frame: Pixels, validate: bool = True) -> Iris:
    """Finds the pupil and the limbus. Raises UnusableImageError if the frame shows no iris.

    Turn `validate` off for a frame that is known to show an eye: validation, which keeps out images
    of other things, also rejects some eyes that are badly blurred.
    """
    if iris := _best_fit(frame, validate):
        return iris
    # Haze, or a camera's raised black level, hides how dark the pupil is.
    black = round(float(np.quantile(frame[::2, ::2], 0.001)))
    if black >= _RAISED_BLACK and (iris := _best_fit(frame.clip(min=black) - black, validate)):
        return iris
    raise UnusableImageError(NO_IRIS)


def _best_fit(frame: Pixels, validate: bool) -> Iris | None:
    if min(frame.shape) < 32:
        return None
    image = frame.astype(np.float32)
    fits = [fit for proposal in _propose_pupils(image) if (fit := _fit_iris(image, *proposal))]
    best = max(fits, key=lambda fit: fit.evidence, default=None)
    if best is None or (validate and not looks_like_an_iris(frame, best.iris, best.evidence)):
        return None
    return best.iris


def _propose_pupils(image: Floats) -> Iterator[tuple[Circle, float]]:
    """Yields dark discs, the likeliest first, each with how round its edge is, from 0 to 1."""
    darkest, brightest = np.percentile(image[::4, ::4], (0.1, 98)).tolist()
    candidates: list[tuple[float, float, Circle]] = []
    scale = 0.5
    while min(image.shape) * scale >= 3 * _RING_RADII[0]:
        level = cv2.morphologyEx(_rescale(image, scale), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        dx, dy = cv2.Sobel(level, -1, 1, 0), cv2.Sobel(level, -1, 0, 1)
        magnitude = cv2.magnitude(dx, dy) + 0.1 * (brightest - darkest) + 1e-3
        dx, dy = dx / magnitude, dy / magnitude
        for radius in _RING_RADII:
            ring_x, ring_y, disc = _ring_templates(radius)
            agreement = _correlate(dx, ring_x) + _correlate(dy, ring_y)
            grey = _correlate(level, disc, cv2.BORDER_REFLECT_101)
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


def _fit_iris(image: Floats, proposal: Circle, roundness: float) -> _Fit | None:
    """Refines a proposed pupil and fits the limbus around it, unless either is too faint."""
    x, y = round(proposal.x), round(proposal.y)
    reach = round(1.2 * proposal.radius / _MIN_DILATION)
    left, top = max(0, x - reach), max(0, y - reach)
    scale = _FITTING_RADIUS / proposal.radius
    window = _rescale(image[top : y + reach, left : x + reach], scale)

    pupil, pupil_grey, iris_grey = _fit_pupil(window, proposal.moved(-left, -top).scaled(scale))
    limbus, limbus_contrast = _fit_limbus(window, pupil, iris_grey)
    iris = Iris(pupil, limbus).scaled(1 / scale).moved(left, top)

    pupil_contrast = (iris_grey - pupil_grey) / (iris_grey + pupil_grey + 20)
    faint = pupil_contrast < _MIN_PUPIL_CONTRAST or limbus_contrast < _MIN_LIMBUS_CONTRAST
    evidence = roundness**2 * pupil_contrast * limbus_contrast**0.5
    if faint or evidence < _MIN_EVIDENCE or iris.limbus.radius < _MIN_IRIS_RADIUS:
        return None
    return _Fit(iris, evidence)


def _fit_pupil(window: Floats, pupil: Circle) -> tuple[Circle, float, float]:
    """Refines the pupil, coarse to fine. Returns it, and the grey levels inside and outside it."""
    # An opening removes the glints, whose edges are the strongest in the frame.
    image = _gaussian_blur(cv2.morphologyEx(window, cv2.MORPH_OPEN, _disc(9)), 0.8)
    for step, span in ((1.2, 6.0), (0.3, 1.2)):
        offsets = np.arange(-3, 4) * step
        radii = np.arange(pupil.radius - span - 1, pupil.radius + span + 1.01, min(step, 0.5))
        pupil, _ = _integrodifferential(image, pupil, offsets, offsets, radii, _FULL_CIRCLE, lag=2)
    return pupil, _ring_median(image, pupil, 0.65), _ring_median(image, pupil, 1.3)


def _fit_limbus(window: Floats, pupil: Circle, iris_grey: float) -> tuple[Circle, float]:
    """Fits the limbus around the pupil, coarse to fine. Returns it, and the contrast across it."""
    # A median removes lashes and crypts; the logarithm evens out the two sides' lighting.
    image = np.log(_gaussian_blur(cv2.medianBlur(window, 5), 1.0) + 0.2 * iris_grey + 1)
    # Radii in even ratios judge a large limbus, whose edge is wide, as fairly as a small one.
    smallest, largest = _end_of_pupil_edge(image, pupil), pupil.radius / _MIN_DILATION
    radii = np.exp(np.arange(np.log(smallest), np.log(largest), 0.02))
    # With the pupil as light as the iris, an off-centre circle can't borrow the pupil's edge.
    image = np.maximum(image, _ring_median(image, pupil, smallest / pupil.radius) - 0.1)
    dx, dy = np.arange(-3, 4) * 1.5, np.arange(-1, 2) * 1.5
    limbus, contrast = _integrodifferential(image, pupil, dx, dy, radii, _SIDE_ARCS, lag=2)

    radii = limbus.radius * np.exp(np.arange(-0.08, 0.08, 0.005))
    fine = np.arange(-2, 3) * 0.5
    limbus, _ = _integrodifferential(image, limbus, fine, fine * 1.5, radii, _SIDE_ARCS, lag=6)
    return limbus, contrast


def _end_of_pupil_edge(image: Floats, pupil: Circle) -> float:
    """The radius at which brightness levels off, which is further out in a blurred frame."""
    radii = pupil.radius + np.arange(round(pupil.radius))
    rings = bilinear_sample(
        image,
        pupil.x + np.outer(radii, np.cos(_SIDE_ARCS)),
        pupil.y + np.outer(radii, np.sin(_SIDE_ARCS)),
    )
    rise = np.diff(np.median(rings, axis=1))
    levelled_off = (rise[:-1] < 0.08 * rise[0]) | (rise[1:] > rise[:-1])
    return max(float(radii[levelled_off.argmax()]), pupil.radius / _MAX_DILATION)


def _integrodifferential(
    image: Floats,
    start: Circle,
    x_offsets: NDArray[np.floating],
    y_offsets: NDArray[np.floating],
    radii: NDArray[np.floating],
    angles: NDArray[np.floating],
    lag: int,
) -> tuple[Circle, float]:
    """Daugman's operator: the circle across which the image brightens most, and by how much.

    It tries each radius at each offset from `start`. The rise in brightness is measured from `lag`
    places before a radius in `radii` to as many after it.
    """
    x, y = (grid.ravel() for grid in np.meshgrid(start.x + x_offsets, start.y + y_offsets))
    rings = bilinear_sample(
        image,
        x.astype(np.float32)[:, None, None] + np.outer(radii, np.cos(angles)).astype(np.float32),
        y.astype(np.float32)[:, None, None] + np.outer(radii, np.sin(angles)).astype(np.float32),
    )
    rise = rings[:, 2 * lag :] - rings[:, : -2 * lag]
    # The root favours an edge that goes all the way round over a short, strong one.
    strength = (np.sign(rise) * np.sqrt(np.abs(rise))).mean(axis=2)
    centre, ring = np.unravel_index(strength.argmax(), strength.shape)
    best = Circle(float(x[centre]), float(y[centre]), float(radii[ring + lag]))
    return best, max(0.0, float(strength[centre, ring])) ** 2


def _ring_median(image: Floats, circle: Circle, factor: float) -> float:
    x, y = Circle(circle.x, circle.y, circle.radius * factor).points(_FULL_CIRCLE)
    return float(np.median(bilinear_sample(image, x, y)))


def _is_same_circle(first: Circle, second: Circle) -> bool:
    near = np.hypot(first.x - second.x, first.y - second.y) < 0.6 * max(first.radius, second.radius)
    return bool(near and 0.7 < first.radius / second.radius < 1.43)


@cache
def _ring_templates(radius: float) -> tuple[Floats, Floats, Floats]:
    """A ring of outward unit vectors, as its x and y parts, and the disc inside it."""
    half = int(radius + 1.5)
    y, x = np.mgrid[-half : half + 1, -half : half + 1].astype(np.float32)
    distance = np.hypot(x, y) + 1e-6
    ring = (1 - np.abs(distance - radius)).clip(min=0)
    ring /= ring.sum()
    disc = (distance < radius - 1).astype(np.float32)
    return ring * x / distance, ring * y / distance, disc / disc.sum()


def _correlate(
    image: cv2.typing.MatLike, kernel: Floats, border: int = cv2.BORDER_CONSTANT
) -> Floats:
    """Filters in strips, since from 130 kernel entries OpenCV uses an FFT, which is slower here."""
    half, rows = len(kernel) // 2, 129 // len(kernel)
    padded = cv2.copyMakeBorder(image, half, half, 0, 0, border)
    total = np.zeros(image.shape, np.float32)
    for top in range(0, len(kernel), rows):
        part = cv2.filter2D(
            padded, -1, kernel[top : top + rows], anchor=(half, 0), borderType=border
        )
        total += part[top : top + len(image)]
    return total


def _disc(diameter: int) -> Pixels:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter)), np.uint8)


def _gaussian_blur(image: cv2.typing.MatLike, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def _rescale(image: Floats, scale: float) -> Floats:
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=method), np.float32)
