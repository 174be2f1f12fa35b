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
NO_IRIS = "no iris found: it needs a near-infrared image of an open eye that faces the camera"


class IrisRestorer:
    """Restores the iris in a frame, leaves a good one unchanged, and refuses a hopeless one.

    `crop_size` is the side of the network's input. `limits` come with the model.
    """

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

        crop = self._crop(frame, iris)
        if self._is_good_enough(quality):
            status, reason, restored = Status.UNCHANGED, "already sharp and large enough", crop
        else:
            status, reason = Status.RESTORED, ""
            (restored,) = self.network([crop])
        box = crop_box(iris, self.limits.window_radii)
        if self.form == "crop":
            alpha = None if image.alpha is None else self._crop(image.alpha, iris)
            details["enlarged"] = len(restored) / box.width
            was_grey = image.pixels.ndim == 2  # An RGB profile doesn't fit a grey crop.
            profile = image.colour_profile if was_grey else None
            cropped = replace(image, pixels=restored, alpha=alpha, colour_profile=profile)
            return Result(status, reason, cropped, details)
        scale = math.ceil(MIN_MATCHING_RADIUS / radius) if self.form == "frame" else 1
        details["enlarged"] = factor = limit_scale(image, scale)
        output = upscale(image, factor)
        change = (restored.astype(np.float32) - crop) * self._blend_weights(len(restored))
        _blend(output.pixels, change, box.scaled(factor))
        return Result(status, reason, output, details)

    def _refusal_reason(self, quality: Quality) -> str:
        if quality.radius < MIN_RADIUS * _RADIUS_TOLERANCE:
            return f"iris too small, with a radius under {MIN_RADIUS} px: move closer or zoom in"
        if quality.visible < self.limits.min_visible:
            return "iris mostly hidden: capture it again with the eye wide open and in the frame"
        only_noise = quality.is_in_focus and quality.texture < self.limits.min_fine_texture
        if only_noise or quality.texture < self.limits.min_texture:
            return "too little pattern left to restore: refocus, hold still, or add light"
        return ""

    def _is_good_enough(self, quality: Quality) -> bool:
        return (
            quality.focus >= self.limits.good_focus
            and quality.texture >= self.limits.good_texture
            and quality.radius >= MIN_MATCHING_RADIUS
        )

    def _crop(self, plane: Pixels, iris: Iris) -> Pixels:
        return crop_iris(plane, iris, self.limits.window_radii, self.crop_size)[0]

    def _blend_weights(self, size: int) -> Floats:
        axis = np.linspace(-0.5, 0.5, size) * self.limits.window_radii
        to_edge = min(_BLEND_RADIUS, axis[-1]) - np.hypot(axis[:, None], axis)
        return np.asarray((to_edge / _FADE_WIDTH).clip(0, 1), np.float32)


def _blend(frame: Pixels, change: Floats, box: Box) -> None:
    """Adds the network's change to the frame in place, so the frame keeps all its own detail."""
    resized = Image.fromarray(change).resize((box.width, box.height), Image.Resampling.BICUBIC)
    in_frame = box.clipped_to(frame)
    in_change = in_frame._replace(left=in_frame.left - box.left, top=in_frame.top - box.top)
    part = np.asarray(resized)[in_change.slices]
    region = np.atleast_3d(frame[in_frame.slices])
    region[:] = (region + part[..., None]).round().clip(0, 255)
