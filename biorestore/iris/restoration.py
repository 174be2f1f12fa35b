"""Restores a near-infrared frame: segment the iris, judge it, restore it, and blend it back in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from PIL import Image

from biorestore.errors import UnusableImageError
from biorestore.images.pixels import Box, ImageData, Pixels
from biorestore.images.upscaling import limit_scale, upscale
from biorestore.iris.geometry import Floats, Iris, crop_box, crop_iris
from biorestore.iris.quality import Quality, QualityLimits, measure_quality
from biorestore.iris.segmentation import segment
from biorestore.result import Result, Status

# The network, in whichever runtime: grey crops of its own size in, restored crops out.
CropNetwork = Callable[[Sequence[Pixels]], list[Pixels]]
OutputForm = Literal["frame", "same size", "crop"]
COLUMNS = ("enlarged", "iris_x", "iris_y", "iris_radius", "visible", "texture", "focus")
MIN_RADIUS = 25
MATCHERS_RADIUS = 80  # The least that ISO/IEC 29794-6 accepts.
_RADIUS_TOLERANCE = 0.9  # A blurred limbus is found up to a tenth too small.
# In iris radii: the change ends here, since it rings near the crop's edge, and fades before that.
_REACH, _FADE = 1.12, 0.12
NO_IRIS = "no iris found: it needs a near-infrared image of an open eye that faces the camera"


class IrisRestorer:
    def __init__(
        self,
        network: CropNetwork,
        crop_size: int,
        limits: QualityLimits,
        form: OutputForm = "frame",
    ) -> None:
        self.network, self.crop_size, self.limits, self.form = network, crop_size, limits, form

    def __call__(self, image: ImageData) -> Result:
        frame = image.as_mode("L")
        try:
            iris = segment(frame)
        except UnusableImageError:
            return Result.refusal(NO_IRIS)
        quality, radius = measure_quality(frame, iris), iris.limbus.radius
        details = {"iris_x": iris.limbus.x, "iris_y": iris.limbus.y, "iris_radius": radius}
        details |= {"visible": quality.visible, "texture": quality.texture, "focus": quality.focus}
        if reason := self._refusal_reason(quality):
            return Result.refusal(reason, **details)

        before = self._crop(frame, iris)
        good = (
            quality.focus >= self.limits.good_focus and quality.texture >= self.limits.good_texture
        )
        if good and radius >= MATCHERS_RADIUS:
            status, reason, after = Status.UNCHANGED, "already sharp and large enough", before
        else:
            status, reason = Status.RESTORED, ""
            (after,) = self.network([before])
        box = crop_box(iris, self.limits.window_radii)
        if self.form == "crop":
            alpha = None if image.alpha is None else self._crop(image.alpha, iris)
            details["enlarged"] = len(after) / box.width
            was_grey = image.pixels.ndim == 2  # A colour profile doesn't fit a grey crop.
            profile = image.colour_profile if was_grey else None
            cropped = replace(image, pixels=after, alpha=alpha, colour_profile=profile)
            return Result(status, reason, cropped, details)
        wanted = math.ceil(MATCHERS_RADIUS / radius) if self.form == "frame" else 1
        details["enlarged"] = factor = limit_scale(image, wanted)
        result = upscale(image, factor)
        change = (after.astype(np.float32) - before) * self._fade(len(after))
        _blend(result.pixels, change, box.scaled(factor))
        return Result(status, reason, result, details)

    def _refusal_reason(self, quality: Quality) -> str:
        if quality.radius < MIN_RADIUS * _RADIUS_TOLERANCE:
            return f"iris too small, with a radius under {MIN_RADIUS} px: move closer or zoom in"
        if quality.visible < self.limits.min_visible:
            return "iris mostly hidden: capture it again with the eye wide open and in the frame"
        grain = quality.is_in_focus and quality.texture < self.limits.min_fine_texture
        if grain or quality.texture < self.limits.min_texture:
            return "too little pattern left to restore: refocus, hold still, or add light"
        return ""

    def _crop(self, plane: Pixels, iris: Iris) -> Pixels:
        return crop_iris(plane, iris, self.limits.window_radii, self.crop_size)[0]

    def _fade(self, size: int) -> Floats:
        axis = np.linspace(-0.5, 0.5, size) * self.limits.window_radii
        within = min(_REACH, axis[-1]) - np.hypot(axis[:, None], axis)
        return np.asarray((within / _FADE).clip(0, 1), np.float32)


def _blend(frame: Pixels, change: Floats, box: Box) -> None:
    """Adds what the network changed, and not its crop, so the frame keeps all its own detail."""
    resized = Image.fromarray(change).resize((box.width, box.height), Image.Resampling.BICUBIC)
    seen = box.inside(frame)
    within = seen._replace(left=seen.left - box.left, top=seen.top - box.top)
    part = np.asarray(resized)[within.slices]
    region = np.atleast_3d(frame[seen.slices])
    region[:] = (region + part[..., None]).round().clip(0, 255)
