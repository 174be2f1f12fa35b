"""Finds an iris from its limbus inwards, for frames with blur, glare or an iris at their edge.

Blur fills a pupil with the light of its glint and of the iris, but leaves the far larger limbus
round. Glare, and what lies past the frame's edge, are NaN here, and count for nothing.
"""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from biorestore.circles import Circle, Iris
from biorestore.images.pixels import Box, Pixels
from biorestore.iris.circle_fitting import (
    FULL_CIRCLE,
    SIDE_ARCS,
    correlate,
    disc,
    edge_strength,
    gaussian_blur,
    integrodifferential,
    median,
    rescale,
    ring_median,
    ring_templates,
    sample_rings,
)
from biorestore.iris.geometry import Floats
from biorestore.iris.segmentation_validation import blurred_iris_evidence

_MIN_IRIS_RADIUS = 25  # Most of what passes for a smaller one is the eye socket in a portrait.
_RING_RADII = (8.0, 9.5, 11.3, 13.4)  # One octave; the image pyramid supplies the others.
_FIRST_SCALE = 1 / 3
_MIN_RING_AGREEMENT = 0.3
_FITTING_RADIUS = 32.0  # In the window in which circles are fitted, of the proposed limbus.
_SATURATED = 245
_COARSE, _FINE = np.arange(-3, 4) * 1.5, np.arange(-2, 3) * 0.5  # Offsets of a circle's centre.
# The radii that the two fits of a limbus try, each over that of the circle from which it starts.
_COARSE_RADII, _FINE_RADII = np.arange(0.72, 1.33, 0.03), np.arange(0.82, 1.19, 0.015)
_COARSE_LAG, _FINE_LAG = 2, 4
_MAX_GROWTH = _COARSE_RADII[-1 - _COARSE_LAG] * _FINE_RADII[-1 - _FINE_LAG]
# A pupil with a defocused glint in it can look like a small iris, inside the true one.
_MIN_SHARE_OF_LARGEST = 0.55


def find_limbus_first(frame: Pixels, least_radius: float = 0) -> Iris | None:
    """The clearest iris. If none is larger than `least_radius`, it settles for any."""
    evidence: dict[Iris, float] = {}
    largest = 0.0
    for proposal in sorted(_propose_limbi(frame.astype(np.float32)), key=lambda c: -c.radius):
        needed = least_radius if 0 < largest <= least_radius else _MIN_SHARE_OF_LARGEST * largest
        if _MAX_GROWTH * proposal.radius < needed:
            break
        iris, clarity = _fit_iris(frame, proposal)
        if clarity > 0:
            evidence[iris], largest = clarity, max(largest, iris.limbus.radius)
    irises = [iris for iris in evidence if iris.limbus.radius > _MIN_SHARE_OF_LARGEST * largest]
    return max(irises, key=evidence.__getitem__, default=None)


def has_glare(frame: Pixels, iris: Iris) -> bool:
    """Whether a saturated patch, far larger than a glint, lies on or near the pupil's edge."""
    radii = iris.pupil.radius + iris.limbus.radius * np.linspace(0, 0.25, 6)
    x = (iris.pupil.x + np.outer(radii, np.cos(FULL_CIRCLE))).clip(0, frame.shape[1] - 1)
    y = (iris.pupil.y + np.outer(radii, np.sin(FULL_CIRCLE))).clip(0, frame.shape[0] - 1)
    return bool(np.mean(frame[y.astype(int), x.astype(int)] >= _SATURATED) > 0.05)


def _propose_limbi(image: Floats) -> list[Circle]:
    """The roundest dark discs and, since those may be pupils, the clearest edges around them."""
    small = rescale(image, _FIRST_SCALE)
    discs = _distinct([circle for _, circle in sorted(_dark_discs(small), key=lambda d: -d[0])])[:5]
    smooth = gaussian_blur(small, 1)
    around = [edge for circle in discs[:3] for edge in _edges_around(smooth, circle)]
    return [circle.scaled(1 / _FIRST_SCALE) for circle in _distinct(discs + around)]


def _dark_discs(level: Floats) -> Iterator[tuple[float, Circle]]:
    """Yields the roundest disc of each size, after how round its edge is, from 0 to 1."""
    darkest, brightest = np.percentile(level[::2, ::2], (0.1, 98)).tolist()
    scale = 1.0
    while min(level.shape) >= 14:
        dx, dy = cv2.Sobel(level, -1, 1, 0), cv2.Sobel(level, -1, 0, 1)
        magnitude = cv2.magnitude(dx, dy) + 0.1 * (brightest - darkest) + 1e-3
        dx, dy = dx / magnitude, dy / magnitude
        for radius in _RING_RADII:
            ring_x, ring_y, _ = ring_templates(radius, sides_only=True)
            agreement = correlate(dx, ring_x) + correlate(dy, ring_y)
            y, x = np.unravel_index(agreement.argmax(), agreement.shape)
            if agreement[y, x] > _MIN_RING_AGREEMENT:
                yield float(agreement[y, x]), Circle(float(x), float(y), radius).scaled(1 / scale)
        level, scale = rescale(level, 0.5), scale / 2


def _edges_around(image: Floats, inner: Circle) -> list[Circle]:
    radii = inner.radius * np.exp(np.arange(0.15, 2, 0.05))
    rings = sample_rings(image, inner, radii, SIDE_ARCS)
    strength = edge_strength(rings[4:] - rings[:-4])
    peaks = 1 + np.flatnonzero(strength[1:-1] > np.maximum(strength[:-2], strength[2:]).clip(0))
    clearest = peaks[np.argsort(-strength[peaks])[:2]]
    return [Circle(inner.x, inner.y, float(radii[peak + 2])) for peak in clearest]


def _distinct(circles: list[Circle]) -> list[Circle]:
    kept: list[Circle] = []
    for circle in circles:
        if not any(
            math.hypot(circle.x - other.x, circle.y - other.y) < 0.2 * other.radius
            and 0.83 < circle.radius / other.radius < 1.2
            for other in kept
        ):
            kept.append(circle)
    return kept


def _fit_iris(frame: Pixels, proposal: Circle) -> tuple[Iris, float]:
    """Returns the iris nearest to a proposed limbus, and the evidence for it, which may be 0."""
    reach, scale = round(1.7 * proposal.radius), _FITTING_RADIUS / proposal.radius
    box = Box(round(proposal.x) - reach, round(proposal.y) - reach, 2 * reach, 2 * reach)
    box = box.clipped_to(frame)
    window = rescale(frame[box.slices].astype(np.float32), scale)
    limbus = proposal.moved(-box.left, -box.top).scaled(scale)

    # A median removes lashes and crypts, and an opening removes glints.
    smooth = gaussian_blur(cv2.medianBlur(window, 5), 1)
    opened = cv2.morphologyEx(gaussian_blur(window, 0.6), cv2.MORPH_OPEN, disc(7))
    opened = gaussian_blur(opened, 0.8)
    unknown = _unknown(window, limbus)
    # With the pupil as light as the iris, an off-centre circle can't borrow the pupil's edge.
    filled = np.maximum(smooth, 0.9 * _iris_grey(smooth, limbus)) + unknown

    radii = _FITTING_RADIUS * _COARSE_RADII
    limbus, _ = integrodifferential(filled, limbus, _COARSE, _COARSE, radii, SIDE_ARCS, _COARSE_LAG)
    pupil = _fit_pupil(opened, unknown, limbus, _iris_grey(smooth, limbus))
    # Side arcs say little about the height of the centre, so that stays close to the pupil's.
    across, radii = np.arange(-4, 5) * 0.8, limbus.radius * _FINE_RADII
    limbus, _ = integrodifferential(filled, pupil, across, _FINE, radii, SIDE_ARCS, _FINE_LAG)

    iris = Iris(pupil, limbus)
    evidence = blurred_iris_evidence(smooth, opened, unknown, iris)
    iris = iris.scaled(1 / scale).moved(box.left, box.top)
    return iris, evidence if iris.limbus.radius >= _MIN_IRIS_RADIUS else 0


def _fit_pupil(image: Floats, unknown: Floats, limbus: Circle, iris_grey: float) -> Circle:
    rings = sample_rings(image, limbus, limbus.radius * np.arange(0, 0.8, 0.04), FULL_CIRCLE)
    darkest = min(float(median(rings).min()), iris_grey)
    # Only the outer part of the pupil's edge is left: not the blurred glint, and not the limbus.
    image = image.clip(darkest + 0.3 * (iris_grey - darkest), iris_grey) + unknown
    radii = limbus.radius * np.arange(0.1, 0.76, 0.03)
    pupil, _ = integrodifferential(
        image, limbus, _COARSE, 1.3 * _COARSE, radii, FULL_CIRCLE[::2], lag=2, known_only=True
    )
    radii = pupil.radius + np.arange(-3, 3.1, 0.5)
    return integrodifferential(
        image, pupil, _FINE, _FINE, radii, FULL_CIRCLE, lag=3, known_only=True
    )[0]


def _iris_grey(image: Floats, limbus: Circle) -> float:
    return ring_median(image, limbus, 0.72, SIDE_ARCS)


def _unknown(window: Floats, limbus: Circle) -> Floats:
    """NaN on glare in the iris with its halo, and on the outermost columns; elsewhere 0.

    Sampling repeats those columns past the frame's edge.
    """
    saturated = (window >= _SATURATED) & (limbus.distances(window.shape) < 0.7 * limbus.radius)
    glare = saturated.astype(np.uint8)
    if saturated.any():
        glare[:] = cv2.dilate(cv2.erode(glare, disc(5)), disc(17))
    glare[:, [0, -1]] = 1
    return np.where(glare, np.float32(np.nan), np.float32(0))
