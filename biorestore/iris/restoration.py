"""Restores a near-infrared frame: segment the iris, judge it, restore it, and blend it back in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from typing import Literal

import cv2
import numpy as np
from PIL import Image

from biorestore.circles import Circle, Iris
from biorestore.errors import UnusableImageError, UserError
from biorestore.images.pixels import Box, ImageData, Pixels
from biorestore.images.upscaling import limit_scale, upscale
from biorestore.iris.equalization import equalize_texture
from biorestore.iris.geometry import Floats, blank_outside, crop_box, crop_iris, iris_in_crop
from biorestore.iris.pupil_edge import PupilEdge, measure_pupil_edge
from biorestore.iris.quality import Quality, QualityLimits, measure_quality
from biorestore.iris.segmentation import NO_IRIS, segment
from biorestore.result import Result, Status

# The network, in any runtime. It takes grey crops of its input size, and returns them restored.
CropNetwork = Callable[[Sequence[Pixels]], list[Pixels]]
# The whole frame, upscaled if its iris is small; the frame at its own size; or the iris's crop.
OutputForm = Literal["frame", "same size", "crop"]
COLUMNS = ("enlarged", "iris_x", "iris_y", "iris_radius", "visible", "texture", "focus")
MIN_RADIUS = 25  # In pixels. A smaller iris is refused.
MIN_MATCHING_RADIUS = 80  # The least that ISO/IEC 29794-6 accepts.
_RADIUS_TOLERANCE = 0.9  # A blurred limbus is found up to a tenth too small.
# In iris radii. The network's change rings near the crop's edge, so it fades out before that.
_BLEND_RADIUS, _FADE_WIDTH = 1.12, 0.12
_MIN_VISIBLE_TO_MATCH = 0.15
_TO_LINEAR_LIGHT = (255 * np.linspace(0, 1, 256) ** 2.2).round().astype(np.uint8)
_MAX_LIMBUS_ERROR = 0.35  # In iris radii.
_MAX_PADDING_RANGE = 2  # Of the grey levels in a row or column, allowing for compression.
_TURNED = "the eye looked aside, so the frame was stretched to make the iris round"
_TOO_SMALL = f"iris too small, with a radius under {MIN_RADIUS} px: move closer or zoom in"
_NO_IRIS = "no iris found: it needs a near-infrared image of an open eye that faces the camera"


@dataclass(frozen=True)
class IrisRestorer:
    """Restores the iris in a frame if that should help, and otherwise leaves the frame unchanged.

    It refuses only a frame that holds no iris to match. `crop_size` is the side of the network's
    input, and `limits` come with the model. A network that deconvolves needs `black_outside`, which
    marks the part of a crop that lies past the frame's edges.
    """

    network: CropNetwork
    crop_size: int
    limits: QualityLimits
    form: OutputForm = "frame"
    black_outside: bool = False

    def __call__(self, image: ImageData, iris: Iris | None = None) -> Result:
        """If the `iris` is given, the frame is neither searched nor stretched."""
        frame = image.as_mode("L")
        if iris:
            iris = _checked_circles(iris, frame)
            if iris.limbus.radius < MIN_RADIUS * _RADIUS_TOLERANCE:
                return Result(Status.REFUSED, _TOO_SMALL, iris=iris)
            return self._restore(image, frame, iris, measure_pupil_edge(frame, iris))
        try:
            iris = self.segment(frame)
        except UnusableImageError as error:
            return Result.refusal(_NO_IRIS if str(error) == NO_IRIS else str(error))
        edge = measure_pupil_edge(frame, iris)
        if edge.is_turned and (result := self._restore_turned(image, iris, edge)):
            return replace(result, iris=iris)
        return self._restore(image, frame, iris, edge)

    def segment(self, frame: Pixels) -> Iris:
        """Where blur has all but erased the pupil, it restores the best guess and looks again."""
        try:
            return segment(frame)
        except UnusableImageError as error:
            if str(error) != NO_IRIS:
                raise
        guess = segment(_TO_LINEAR_LIGHT[frame], validate=False)
        # A network can turn a small or smooth dark spot, such as a nostril, into a kind of iris.
        if guess.limbus.radius >= MIN_MATCHING_RADIUS:
            crop, box = self._crop(frame, guess), crop_box(guess, self.limits.window_radii)
            found = segment(self._run_network(crop, self._inside(frame, guess)))
            iris = found.scaled(box.width / self.crop_size).moved(box.left, box.top)
            has_texture = measure_quality(frame, iris).texture > max(0, self.limits.min_texture)
            if iris.limbus.radius >= MIN_MATCHING_RADIUS and has_texture:
                return iris
        raise UnusableImageError(NO_IRIS)

    def _restore_turned(self, image: ImageData, iris: Iris, edge: PupilEdge) -> Result | None:
        """Stretches an eye that looks aside until it is round. None if that shows no round iris."""
        alpha = None if image.alpha is None else edge.face_on(image.alpha, iris.pupil)
        image = replace(image, pixels=edge.face_on(image.pixels, iris.pupil), alpha=alpha)
        frame = image.as_mode("L")
        try:
            iris = segment(frame)
        except UnusableImageError:
            return None
        result = self._restore(image, frame, iris, measure_pupil_edge(frame, iris))
        return replace(result, status=Status.RESTORED, reason=_TURNED) if result.output else None

    def _restore(self, image: ImageData, frame: Pixels, iris: Iris, edge: PupilEdge) -> Result:
        quality = measure_quality(frame, iris)
        details = {"iris_x": iris.limbus.x, "iris_y": iris.limbus.y, "iris_radius": quality.radius}
        details |= {"visible": quality.visible, "texture": quality.texture, "focus": quality.focus}
        if reason := _refusal_reason(quality):
            return Result(Status.REFUSED, reason, None, details, iris)

        crop, box = self._crop(frame, iris), crop_box(iris, self.limits.window_radii)
        restored = crop
        if not (reason := self._reason_to_leave(quality, edge)):
            restored, reason = self._restore_crop(frame, iris, crop)
        status = Status.UNCHANGED if reason else Status.RESTORED
        if self.form == "crop":
            alpha = None if image.alpha is None else self._crop(image.alpha, iris)
            details["enlarged"] = len(crop) / box.width
            was_grey = image.pixels.ndim == 2  # An RGB profile doesn't fit a grey crop.
            profile = image.colour_profile if was_grey else None
            cropped = replace(image, pixels=restored, alpha=alpha, colour_profile=profile)
            return Result(status, reason, cropped, details, iris)
        if reason:
            return Result(status, reason, image, details | {"enlarged": 1}, iris)
        scale = math.ceil(MIN_MATCHING_RADIUS / quality.radius) if self.form == "frame" else 1
        details["enlarged"] = factor = limit_scale(image, scale)
        output, change = upscale(image, factor), restored.astype(np.float32) - crop
        _blend(
            output.pixels,
            change * _blend_weights(len(crop), self.limits.window_radii),
            box.scaled(factor),
        )
        return Result(status, reason, output, details, iris)

    def _reason_to_leave(self, quality: Quality, edge: PupilEdge) -> str:
        """Why restoring wouldn't help, as far as the input shows."""
        limits = self.limits
        if quality.visible < limits.min_visible:
            return "iris too hidden to restore: capture it with the eye wide open and in the frame"
        only_noise = quality.is_in_focus and quality.texture < limits.min_fine_texture
        if only_noise or quality.texture < limits.min_texture:
            return "too little texture above the noise to restore: add light, refocus or hold still"
        is_sharp = quality.focus >= limits.good_focus and quality.texture >= limits.good_texture
        # Shake leaves fine texture along its path, but not a sharp edge all round the pupil.
        if is_sharp and edge.is_sharp and quality.radius >= MIN_MATCHING_RADIUS:
            return "already sharp and large enough"
        return ""

    def _restore_crop(self, frame: Pixels, iris: Iris, crop: Pixels) -> tuple[Pixels, str]:
        """The restored crop. If that would do harm: the crop as it came, and the reason."""
        inside = self._inside(frame, iris)
        restored = self._run_network(crop, inside)
        expected = iris_in_crop(iris, self.limits.window_radii, self.crop_size)
        if found := _iris_near(restored, expected):
            # Beside the frame's edge, there is more ringing to amplify than texture.
            inner = cv2.erode(inside, np.ones((self.crop_size // 16 | 1,) * 2, np.uint8))
            equalized = np.where(inner, equalize_texture(restored, found), restored)
            return equalized if _iris_near(equalized, expected) else restored, ""
        return crop, "restoring gave no clear iris, so the frame is as it came"

    def _run_network(self, crop: Pixels, inside: Pixels) -> Pixels:
        (restored,) = self.network([crop * inside])
        return np.where(inside, restored, crop)

    def _inside(self, frame: Pixels, iris: Iris) -> Pixels:
        """1 in the part of the crop that the network is to see, and 0 elsewhere."""
        everywhere = np.ones((self.crop_size,) * 2, np.uint8)
        if not self.black_outside:
            return everywhere
        picture = _without_padding(frame)
        box = crop_box(iris.moved(-picture.left, -picture.top), self.limits.window_radii)
        return blank_outside(everywhere, box, frame[picture.slices])

    def _crop(self, plane: Pixels, iris: Iris) -> Pixels:
        return crop_iris(plane, iris, self.limits.window_radii, self.crop_size)[0]


@cache
def _blend_weights(size: int, window_radii: float) -> Floats:
    axis = np.linspace(-0.5, 0.5, size) * window_radii
    to_edge = min(_BLEND_RADIUS, axis[-1]) - np.hypot(axis[:, None], axis)
    return np.asarray((to_edge / _FADE_WIDTH).clip(0, 1), np.float32)


def _checked_circles(given: Iris, frame: Pixels) -> Iris:
    """As floats: OpenCV's circles are often unsigned, and would overflow."""
    pupil, limbus = (Circle(*map(float, circle)) for circle in astuple(given))
    iris, (height, width) = Iris(pupil, limbus), frame.shape
    offset = math.hypot(pupil.x - limbus.x, pupil.y - limbus.y)
    if not 0 < 0.1 * limbus.radius <= pupil.radius < limbus.radius - offset:
        raise UserError(
            f"{iris} is no iris: give the pupil inside the limbus, and at least a tenth as wide."
        )
    if not (
        0 <= pupil.x < width and 0 <= pupil.y < height and 1 < limbus.radius <= max(frame.shape)
    ):
        raise UserError(f"{iris} isn't in this {width}x{height} frame: give the circles in pixels.")
    return iris


def _refusal_reason(quality: Quality) -> str:
    if quality.radius < MIN_RADIUS * _RADIUS_TOLERANCE:
        return _TOO_SMALL
    if quality.visible < _MIN_VISIBLE_TO_MATCH:
        return "iris mostly hidden: capture it again with the eye wide open and in the frame"
    return ""


def _iris_near(restored: Pixels, expected: Iris) -> Iris | None:
    """The iris that a matcher would find in a restored crop, if that is where the input has it."""
    try:
        found = segment(restored, validate=False)
    except UnusableImageError:
        return None
    error = math.dist(astuple(found.limbus), astuple(expected.limbus))
    return found if error <= _MAX_LIMBUS_ERROR * expected.limbus.radius else None


def _without_padding(frame: Pixels) -> Box:
    """The part inside any bars of one grey, whose sharp edge would ring if it were deconvolved."""
    columns, rows = (np.ptp(frame, axis) > _MAX_PADDING_RANGE for axis in (0, 1))
    (left, right), (top, bottom) = (
        (int(varied.argmax()), len(varied) - int(varied[::-1].argmax()))
        for varied in (columns, rows)
    )
    return Box(left, top, right - left, bottom - top)


def _blend(frame: Pixels, change: Floats, box: Box) -> None:
    """Adds the network's change to the frame in place, so the frame keeps all its own detail."""
    resized = Image.fromarray(change).resize((box.width, box.height), Image.Resampling.BICUBIC)
    in_frame = box.clipped_to(frame)
    in_change = in_frame._replace(left=in_frame.left - box.left, top=in_frame.top - box.top)
    part = np.asarray(resized)[in_change.slices]
    region = np.atleast_3d(frame[in_frame.slices])
    region[:] = (region + part[..., None]).round().clip(0, 255)
