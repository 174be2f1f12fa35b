"""A whole frame from a near-infrared camera: find the iris, judge it, restore it, blend it in."""

import math
from dataclasses import asdict, replace
from typing import Literal

import numpy as np
from PIL import Image

from pipeline.data.images import Box, Pixels, UnusableImageError
from pipeline.data.pictures import Picture
from pipeline.errors import UserError
from pipeline.iris.geometry import Floats, Iris, crop, square_around
from pipeline.iris.inference import CropRestorer
from pipeline.iris.likeness import find_iris
from pipeline.iris.limits import Limits
from pipeline.iris.networks import load_network
from pipeline.iris.pattern import Pattern, measure_pattern
from pipeline.restoring.model import Model
from pipeline.restoring.outcome import Outcome, Status, affordable_factor, enlarged
from pipeline.training.device import Device

Form = Literal["frame", "same size", "crop"]
COLUMNS = ("enlarged", "iris_x", "iris_y", "iris_radius", "visible", "texture", "focus")
MIN_RADIUS = 25
MATCHERS_RADIUS = 80  # The least that ISO/IEC 29794-6 accepts.
_RADIUS_TOLERANCE = 0.9  # A blurred limbus is found up to a tenth too small.
# In iris radii: the change ends here, since it rings near the crop's edge, and fades before that.
_REACH, _FADE = 1.12, 0.12
NO_IRIS = "no iris found: it needs a near-infrared image of an open eye that faces the camera"


class IrisRestorer:
    def __init__(self, model: Model, form: Form = "frame") -> None:
        network = load_network(model.file)
        self.form, self.size = form, network.config.prior.image_size
        self.restore_crops = CropRestorer(network, Device.repeatable())
        if not model.about.limits:
            raise UserError(
                f"{model.name} has no limits for refusing an image: give iris_adapt.safetensors, "
                "which `dvc repro iris_adapt` makes from it."
            )
        self.limits = Limits(**model.about.limits)

    def __call__(self, picture: Picture) -> Outcome:
        frame = picture.as_mode("L")
        try:
            iris = find_iris(frame)
        except UnusableImageError:
            return Outcome.refusal(NO_IRIS)
        pattern, radius = measure_pattern(frame, iris), iris.limbus.radius
        details = {"iris_x": iris.limbus.x, "iris_y": iris.limbus.y, "iris_radius": radius}
        details |= asdict(pattern)
        if reason := self._objection(radius, pattern):
            return Outcome.refusal(reason, **details)

        before = self._crop(frame, iris)
        good = (
            pattern.focus >= self.limits.good_focus and pattern.texture >= self.limits.good_texture
        )
        if good and radius >= MATCHERS_RADIUS:
            status, reason, after = Status.UNCHANGED, "already sharp and large enough", before
        else:
            status, reason = Status.RESTORED, ""
            (after,) = self.restore_crops([before])
        box = square_around(iris, self.limits.window_radii)
        if self.form == "crop":
            alpha = None if picture.alpha is None else self._crop(picture.alpha, iris)
            details["enlarged"] = len(after) / box.width
            profile = (
                picture.colour_profile if picture.pixels.ndim == 2 else None
            )  # It is grey now.
            cropped = replace(picture, pixels=after, alpha=alpha, colour_profile=profile)
            return Outcome(status, reason, cropped, details)
        wanted = math.ceil(MATCHERS_RADIUS / radius) if self.form == "frame" else 1
        details["enlarged"] = factor = affordable_factor(picture, wanted)
        result = enlarged(picture, factor)
        change = (after.astype(np.float32) - before) * self._fade(len(after))
        _add(result.pixels, change, box.scaled(factor))
        return Outcome(status, reason, result, details)

    def _objection(self, radius: float, pattern: Pattern) -> str:
        if radius < MIN_RADIUS * _RADIUS_TOLERANCE:
            return f"iris too small, with a radius under {MIN_RADIUS} px: move closer or zoom in"
        if pattern.visible < self.limits.min_visible:
            return "iris mostly hidden: capture it again with the eye wide open and in the frame"
        grain = pattern.is_fine and pattern.texture < self.limits.min_fine_texture
        if grain or pattern.texture < self.limits.min_texture:
            return "too little pattern left to restore: refocus, hold still, or add light"
        return ""

    def _crop(self, plane: Pixels, iris: Iris) -> Pixels:
        return crop(plane, iris, self.limits.window_radii, self.size)[0]

    def _fade(self, size: int) -> Floats:
        axis = np.linspace(-0.5, 0.5, size) * self.limits.window_radii
        within = min(_REACH, axis[-1]) - np.hypot(axis[:, None], axis)
        return np.asarray((within / _FADE).clip(0, 1), np.float32)


def _add(frame: Pixels, change: Floats, box: Box) -> None:
    """Adds what the network changed, and not its crop, so the frame keeps all its own detail."""
    resized = Image.fromarray(change).resize((box.width, box.height), Image.Resampling.BICUBIC)
    seen = box.inside(frame)
    within = seen._replace(left=seen.left - box.left, top=seen.top - box.top)
    part = np.asarray(resized)[within.slices]
    region = np.atleast_3d(frame[seen.slices])
    region[:] = (region + part[..., None]).round().clip(0, 255)
