"""Restores a face crop or a photograph: detect, align, render the prior, super-resolve, paste back.

Only the regressor sees the aligned face. Its render is put back where the face is, and SAM3D runs
on the photograph's own pixels: turning or resizing a face this small costs most of the gain.
"""

from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from biorestore.face.alignment import FACE_SIZE, Window, window_for
from biorestore.face.detection import detect_faces
from biorestore.images.pixels import Box, ImageData, Pixels, is_grey, resize
from biorestore.images.upscaling import fill_transparent, limit_scale, upscale
from biorestore.result import Result, Status

COLUMNS = ("enlarged", "faces", "faces_restored")
MIN_SIDE = 12  # The smallest face, in pixels, at which the gain was measured.
_MARGIN = 0.25  # Round a face's window, as a share of its side: the result fades out across it.

Coefficients = NDArray[np.float32]  # (239,): a face's shape, texture, light and pose.


class FaceNetwork(Protocol):
    """SAM3D and what makes its prior, on RGB arrays, in whichever runtime."""

    scale: int

    def render_prior(self, aligned: Pixels, size: int) -> tuple[Coefficients, Pixels]:
        """An aligned small face's coefficients, and their render at `size` pixels."""

    def super_resolve(self, image: Pixels, coefficients: Coefficients, render: Pixels) -> Pixels:
        """The image, `scale` times as large. `render` has the image's size."""


class FaceRestorer:
    """`detector` is YuNet's ONNX file. With none, each image is taken for one aligned face."""

    def __init__(self, network: FaceNetwork, detector: Path | None) -> None:
        self.network, self.detector = network, detector

    def __call__(self, image: ImageData) -> Result:
        visible = fill_transparent(image)
        photograph = visible.as_mode("RGB")
        windows = self._windows(photograph)
        small = [window for window in windows if MIN_SIDE <= window.side < FACE_SIZE]
        factor = limit_scale(image, self.network.scale)
        if not windows:
            reason = "no face found: if the image is one tightly cropped face, add --aligned"
            return Result.refusal(reason, faces=0)
        if not small and max(window.side for window in windows) >= FACE_SIZE:
            reason = f"head already {FACE_SIZE} px or more across, which is what the model makes"
            details = {"enlarged": 1.0, "faces": len(windows), "faces_restored": 0}
            return Result(Status.UNCHANGED, reason, image, details)
        if not small:
            reason = f"face under {MIN_SIDE} px across: any detail would be invented"
            return Result.refusal(reason, faces=len(windows))
        if factor == 1:
            return Result.refusal("too large to enlarge: crop it to the faces", faces=len(windows))

        output, grey = upscale(visible, factor), is_grey(visible.pixels)
        for window in small:
            box = window.bounds(_MARGIN).inside(photograph)
            large = self._super_resolve(photograph, window, box)
            _paste(output.pixels, large, box.scaled(factor), _MARGIN * window.side * factor, grey)
        details = {"enlarged": factor, "faces": len(windows), "faces_restored": len(small)}
        return Result(Status.RESTORED, "", output, details)

    def _windows(self, photograph: Pixels) -> list[Window]:
        height, width = photograph.shape[:2]
        if self.detector is None:
            return [Window(width / 2, height / 2, min(height, width))]
        faces = detect_faces(photograph, self.detector)
        return [window_for(landmarks, height, width) for landmarks in faces]

    def _super_resolve(self, photograph: Pixels, window: Window, box: Box) -> Pixels:
        aligned = window.cut(photograph, FACE_SIZE // self.network.scale)
        coefficients, render = self.network.render_prior(aligned, window.side)
        in_place = window.put_back(render, box)
        return self.network.super_resolve(photograph[box.slices], coefficients, in_place)


def _paste(output: Pixels, large: Pixels, box: Box, fade: float, grey: bool) -> None:
    patch = resize(large, box.width, box.height).astype(np.float32)
    if grey:
        patch = patch.mean(axis=2, keepdims=True)
    down = _ramp(box.top, box.height, output.shape[0], fade)
    across = _ramp(box.left, box.width, output.shape[1], fade)
    region = np.atleast_3d(output[box.slices])
    region[:] = (region + np.outer(down, across)[..., None] * (patch - region)).round()


def _ramp(start: int, length: int, whole: int, fade: float) -> NDArray[np.floating]:
    """From 0 at the ends of a span to 1 inside it. The image's own edge needs no fading."""
    steps = np.arange(length) / fade
    rising, falling = steps + (start == 0), steps[::-1] + (start + length == whole)
    return np.asarray(np.minimum(rising, falling).clip(max=1))
