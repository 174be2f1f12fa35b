"""The pupil's edge, which shows how sharp an eye is and whether it faces the camera."""

from dataclasses import dataclass

import cv2
import numpy as np

from biorestore.circles import Circle, Iris
from biorestore.images.pixels import Pixels
from biorestore.iris.circle_fitting import FULL_CIRCLE, sample_rings
from biorestore.iris.geometry import crop_box

_MAX_SHARP_WIDTH = 0.07  # Clean captures have about 0.04.
_MAX_TURNED_WIDTH = 0.055
_FRONTAL_AXIS_RATIO = 0.86  # A turn of 31 degrees. Eyes that face the camera have 0.9 or more.
_MIN_AXIS_RATIO = 0.7  # A turn of 46 degrees.
_MAX_MISFIT = 0.08


@dataclass(frozen=True)
class PupilEdge:
    width: float  # In iris radii, where the edge is wide: shake leaves two sides of it sharp.
    axis_ratio: float  # The short axis over the long one, of the ellipse that fits it.
    short_axis: float  # Its direction, in radians clockwise from three o'clock.
    misfit: float  # How far it strays from that ellipse, in pupil radii.
    is_sharp: bool

    @property
    def is_turned(self) -> bool:
        """Shake and a drooping lid also flatten a pupil, but not to a sharp, true ellipse."""
        is_true_ellipse = self.width < _MAX_TURNED_WIDTH and self.misfit < _MAX_MISFIT
        return is_true_ellipse and self.axis_ratio < _FRONTAL_AXIS_RATIO

    @property
    def is_turned_too_far(self) -> bool:
        return self.is_turned and self.axis_ratio < _MIN_AXIS_RATIO

    def face_on(self, pixels: Pixels, centre: Circle) -> Pixels:
        """Stretches an image about a point, so that the pupil is round."""
        axis = np.array([np.cos(self.short_axis), np.sin(self.short_axis)])
        stretch = np.eye(2) + (1 / self.axis_ratio - 1) * np.outer(axis, axis)
        matrix = np.column_stack([stretch, (np.eye(2) - stretch) @ (centre.x, centre.y)])
        size, border = pixels.shape[1::-1], cv2.BORDER_REPLICATE
        warped = cv2.warpAffine(pixels, matrix, size, flags=cv2.INTER_CUBIC, borderMode=border)
        return np.asarray(warped, np.uint8)


def measure_pupil_edge(frame: Pixels, iris: Iris) -> PupilEdge:
    """Finds the steepest rise in brightness along each ray from the pupil's centre."""
    box = crop_box(Iris(iris.pupil, iris.pupil), 3.2).clipped_to(frame)
    pupil, step = iris.pupil.moved(-box.left, -box.top), iris.limbus.radius / 100
    radii = np.arange(0.55 * pupil.radius, 1.55 * pupil.radius, step)
    rays = sample_rings(frame[box.slices].astype(np.float32), pupil, radii, FULL_CIRCLE)
    dark, light = np.sort(rays[[0, -1]], axis=1)[:, len(FULL_CIRCLE) // 2]
    rays = rays.clip(max=light)  # So that the edge of a glint or a lid is no steeper.
    rise = rays[3:] - rays[:-3]
    steepest = np.sort(rise.max(axis=0))[len(FULL_CIRCLE) // 4]
    width = float(0.03 * max(light - dark, 1) / max(steepest, 1e-3))

    distances = radii[rise.argmax(axis=0)] + 1.5 * step
    points = (distances * np.array([np.cos(FULL_CIRCLE), np.sin(FULL_CIRCLE)])).T.astype(np.float32)
    inliers = points
    for _ in range(2):  # The second fit leaves out lashes and glints.
        centre, axes, degrees = cv2.fitEllipse(inliers)
        along = (points - centre) @ np.array([1, 1j]) * np.exp(-1j * np.radians(degrees))
        errors = abs(2 * np.hypot(along.real / max(axes[0], 1), along.imag / max(axes[1], 1)) - 1)
        kept = errors.argsort()[: -len(points) // 8]
        inliers = points[kept]
    # A small iris has a wide edge even in focus, since no edge is narrower than its pixels.
    is_sharp = width < max(_MAX_SHARP_WIDTH, 3 / iris.limbus.radius)
    ratio, short_axis = min(axes) / max(*axes, 1), np.radians(degrees + 90 * (axes[0] > axes[1]))
    return PupilEdge(width, ratio, float(short_axis), float(errors[kept[-1]]), is_sharp)
