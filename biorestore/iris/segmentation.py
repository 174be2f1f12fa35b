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
_RAISED_BLACK = 20
_RING_RADII = (4.0, 4.75, 5.65, 6.7)  # One octave; the image pyramid supplies the others.
_CANDIDATES = 4
_MIN_RING_AGREEMENT = 0.45
_MAX_PUPIL_LIGHTNESS = 0.35  # From the frame's darkest grey, 0, to its brightest, 1.
# In the window in which circles are fitted, the proposed pupil always has this radius.
_PUPIL_PIXELS = 20.0
_DILATION = (0.16, 0.78)  # Pupil radius over iris radius.
_MIN_PUPIL_CONTRAST, _MIN_LIMBUS_CONTRAST = 0.04, 0.004
_MIN_EVIDENCE = 0.05  # Noise reaches 0.04; degraded irises of validation people start at 0.11.
_ALL_ROUND = np.linspace(0, 2 * np.pi, 48, endpoint=False)
# Lids hide the limbus above and, less often, below: look to the sides.
_RIGHT = np.radians(np.linspace(-25, 50, 16))
_SIDES = np.concatenate([_RIGHT, np.pi - _RIGHT])


@dataclass(frozen=True)
class _Fit:
    iris: Iris
    evidence: float  # How round and dark the pupil is, and how clear the limbus.


def segment(frame: Pixels, validate: bool = True) -> Iris:
    """The pupil and the limbus. Raises UnusableImageError if the frame shows no iris.

    Turn `validate` off for a frame that is known to show an eye: validation, which keeps out
    images of other things, also rejects some eyes that are badly blurred.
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
    fits = [fit for guess in _propose_pupils(image) if (fit := _fit_iris(image, *guess))]
    best = max(fits, key=lambda fit: fit.evidence, default=None)
    if best is None or (validate and not looks_like_an_iris(frame, best.iris, best.evidence)):
        return None
    return best.iris


def _propose_pupils(image: Floats) -> Iterator[tuple[Circle, float]]:
    """Dark discs, the likeliest first, each with how well its edge agrees with a ring (0..1)."""
    darkest, brightest = np.percentile(image[::4, ::4], (0.1, 98)).tolist()
    found: list[tuple[float, float, Circle]] = []
    scale = 0.5
    while min(image.shape) * scale >= 3 * _RING_RADII[0]:
        level = cv2.morphologyEx(_resized(image, scale), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        dx, dy = cv2.Sobel(level, -1, 1, 0), cv2.Sobel(level, -1, 0, 1)
        length = cv2.magnitude(dx, dy) + 0.1 * (brightest - darkest) + 1e-3
        dx, dy = dx / length, dy / length
        for radius in _RING_RADII:
            ring_x, ring_y, disc = _templates(radius)
            agreement = _correlate(dx, ring_x) + _correlate(dy, ring_y)
            grey = _correlate(level, disc, cv2.BORDER_REFLECT_101)
            lightness = (grey - darkest) / (brightest - darkest + 1e-3)
            score = agreement - 0.7 * lightness
            y, x = np.unravel_index(score.argmax(), score.shape)
            if agreement[y, x] > _MIN_RING_AGREEMENT and lightness[y, x] < _MAX_PUPIL_LIGHTNESS:
                circle = Circle(float(x), float(y), radius).scaled(1 / scale)
                found.append((float(score[y, x]), float(agreement[y, x]), circle))
        scale /= 2
    chosen: list[Circle] = []
    best = max((score for score, _, _ in found), default=0)
    for score, roundness, circle in sorted(found, key=lambda item: -item[0]):
        if len(chosen) == _CANDIDATES or score < best - 0.3:
            return
        if not any(_alike(circle, other) for other in chosen):
            chosen.append(circle)
            yield circle, roundness


def _fit_iris(image: Floats, guess: Circle, roundness: float) -> _Fit | None:
    reach = round(1.2 * guess.radius / _DILATION[0])
    left, top = max(0, round(guess.x) - reach), max(0, round(guess.y) - reach)
    scale = _PUPIL_PIXELS / guess.radius
    window = _resized(image[top : round(guess.y) + reach, left : round(guess.x) + reach], scale)
    # An opening removes the glints, whose edges are the strongest in the frame.
    opened = _smoothed(cv2.morphologyEx(window, cv2.MORPH_OPEN, _disc(9)), 0.8)

    pupil = guess.moved(-left, -top).scaled(scale)
    for step, span in ((1.2, 6.0), (0.3, 1.2)):
        offsets = np.arange(-3, 4) * step
        radii = np.arange(pupil.radius - span - 1, pupil.radius + span + 1.01, min(step, 0.5))
        pupil, _ = _integrodifferential(opened, pupil, offsets, offsets, radii, _ALL_ROUND, lag=2)
    inside, outside = (_ring_median(opened, pupil, factor) for factor in (0.65, 1.3))

    # A median removes lashes and crypts; the logarithm evens out the two sides' lighting.
    soft = _smoothed(cv2.medianBlur(window, 5), 1.0)
    soft = np.log(soft + 0.2 * outside + 1)
    # Radii in even ratios judge a large limbus, whose edge is wide, as fairly as a small one.
    smallest, largest = _end_of_pupil_edge(soft, pupil), pupil.radius / _DILATION[0]
    radii = np.exp(np.arange(np.log(smallest), np.log(largest), 0.02))
    # With the pupil as light as the iris, an off-centre circle can't borrow the pupil's edge.
    soft = np.maximum(soft, _ring_median(soft, pupil, smallest / pupil.radius) - 0.1)
    across, down = np.arange(-3, 4) * 1.5, np.arange(-1, 2) * 1.5
    limbus, edge = _integrodifferential(soft, pupil, across, down, radii, _SIDES, lag=2)
    radii = limbus.radius * np.exp(np.arange(-0.08, 0.08, 0.005))
    fine = np.arange(-2, 3) * 0.5
    limbus, _ = _integrodifferential(soft, limbus, fine, fine * 1.5, radii, _SIDES, lag=6)

    contrast = (outside - inside) / (outside + inside + 20)
    iris = Iris(pupil, limbus).scaled(1 / scale).moved(left, top)
    faint = contrast < _MIN_PUPIL_CONTRAST or edge < _MIN_LIMBUS_CONTRAST
    evidence = roundness**2 * contrast * edge**0.5
    if faint or evidence < _MIN_EVIDENCE or iris.limbus.radius < _MIN_IRIS_RADIUS:
        return None
    return _Fit(iris, evidence)


def _end_of_pupil_edge(image: Floats, pupil: Circle) -> float:
    """The radius at which brightness levels off, which is further out in a blurred frame."""
    radii = pupil.radius + np.arange(round(pupil.radius))
    rings = bilinear_sample(
        image, pupil.x + np.outer(radii, np.cos(_SIDES)), pupil.y + np.outer(radii, np.sin(_SIDES))
    )
    rise = np.diff(np.median(rings, axis=1))
    level = (rise[:-1] < 0.08 * rise[0]) | (rise[1:] > rise[:-1])
    return max(float(radii[level.argmax()]), pupil.radius / _DILATION[1])


def _integrodifferential(
    image: Floats,
    start: Circle,
    across: NDArray[np.floating],
    down: NDArray[np.floating],
    radii: NDArray[np.floating],
    angles: NDArray[np.floating],
    lag: int,
) -> tuple[Circle, float]:
    """Daugman's operator: the circle across which the image brightens most, going outwards.

    The rise is taken from `lag` radii inside the circle to as many outside.
    """
    x, y = (grid.ravel() for grid in np.meshgrid(start.x + across, start.y + down))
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
    x, y = Circle(circle.x, circle.y, circle.radius * factor).points(_ALL_ROUND)
    return float(np.median(bilinear_sample(image, x, y)))


def _alike(one: Circle, other: Circle) -> bool:
    near = np.hypot(one.x - other.x, one.y - other.y) < 0.6 * max(one.radius, other.radius)
    return bool(near and 0.7 < one.radius / other.radius < 1.43)


@cache
def _templates(radius: float) -> tuple[Floats, Floats, Floats]:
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
    """In strips. Given 130 entries or more, OpenCV takes a Fourier transform, which is slower."""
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


def _smoothed(image: cv2.typing.MatLike, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def _resized(image: Floats, scale: float) -> Floats:
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=method), np.float32)
