"""Restores a face crop or a photograph: detect, align, render the prior, super-resolve, paste back.

Only the regressor sees the aligned face. Its render is put back where the face is, and SAM3D runs
on the photograph's own pixels: turning or resizing a face this small costs most of the gain.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biorestore.errors import UserError
from biorestore.face.alignment import FACE_SIZE, MIN_SIDE, Points, Window, head_side, window_for
from biorestore.face.detection import detect_faces
from biorestore.images.pixels import Box, ImageData, Pixels, is_grey, resize
from biorestore.images.upscaling import fill_transparent, limit_scale, upscale
from biorestore.result import Result, Status

COLUMNS = ("enlarged", "faces", "faces_restored", "face_boxes")
# The margin around a face's window, as a share of its side. The result fades out across it.
_MARGIN = 0.25

Coefficients = NDArray[np.float32]  # (239,): a face's shape, texture, light and pose.


class FaceNetwork(Protocol):
    """SAM3D with its regressor and renderer, in any runtime. Images are RGB."""

    scale: int

    def render_prior(self, aligned: Pixels, size: int) -> tuple[Coefficients, Pixels]:
        """Returns the coefficients of a small aligned face, and their render at `size` pixels."""

    def super_resolve(self, image: Pixels, coefficients: Coefficients, render: Pixels) -> Pixels:
        """Returns the image, `scale` times as large. `render` has the image's size."""


class _Face(NamedTuple):
    window: Window
    side: int  # The head's, which is more than the window's if the photograph cuts that off.


class FaceRestorer:
    """Upscales a photograph, and super-resolves each small face in it.

    `detector` is YuNet's ONNX file. If it is None, each image is taken to be one aligned face.
    """

    def __init__(self, network: FaceNetwork, detector: Path | None) -> None:
        self.network, self.detector = network, detector

    def __call__(self, image: ImageData, landmarks: ArrayLike | None = None) -> Result:
        """If `landmarks` are given, (5, 2) for each face, no other face is looked for."""
        visible = fill_transparent(image)
        photograph = visible.as_mode("RGB")
        faces = self._find_faces(photograph, landmarks)
        boxes = [window.bounds(margin=0).clipped_to(photograph) for window, _ in faces]
        return replace(self._restore(image, visible, photograph, faces), face_boxes=boxes)

    def _restore(
        self, image: ImageData, visible: ImageData, photograph: Pixels, faces: list[_Face]
    ) -> Result:
        small_faces = [w for w, side in faces if w.side >= MIN_SIDE and side < FACE_SIZE]
        factor = limit_scale(image, self.network.scale)
        if not faces:
            reason = (
                "no face found: if the image is one tightly cropped face, use the option `aligned`"
            )
            return Result.refusal(reason, faces=0)
        if not small_faces and max(face.side for face in faces) >= FACE_SIZE:
            reason = f"head already {FACE_SIZE} px or more across, which is what the model makes"
            details = {"enlarged": 1.0, "faces": len(faces), "faces_restored": 0}
            return Result(Status.UNCHANGED, reason, image, details)
        if not small_faces:
            reason = f"face under {MIN_SIDE} px across: any detail would be invented"
            return Result.refusal(reason, faces=len(faces))
        if factor == 1:
            return Result.refusal("too large to enlarge: crop it to the faces", faces=len(faces))

        output, grey = upscale(visible, factor), is_grey(visible.pixels)
        for window in small_faces:
            box = window.bounds(_MARGIN).clipped_to(photograph)
            restored = self._super_resolve(photograph, window, box)
            _paste(
                output.pixels, restored, box.scaled(factor), _MARGIN * window.side * factor, grey
            )
        details = {"enlarged": factor, "faces": len(faces), "faces_restored": len(small_faces)}
        return Result(Status.RESTORED, "", output, details)

    def _find_faces(self, photograph: Pixels, landmarks: ArrayLike | None) -> list[_Face]:
        height, width = photograph.shape[:2]
        if landmarks is not None:
            faces = _checked_landmarks(landmarks, height, width)
        elif self.detector:
            faces = detect_faces(photograph, self.detector)
        else:
            side = min(height, width)
            return [_Face(Window(width / 2, height / 2, side), side)]
        return [_Face(window_for(face, height, width), head_side(face)) for face in faces]

    def _super_resolve(self, photograph: Pixels, window: Window, box: Box) -> Pixels:
        aligned = window.crop(photograph, FACE_SIZE // self.network.scale)
        coefficients, render = self.network.render_prior(aligned, window.side)
        turns = window.quarter_turns
        image, render = (
            np.rot90(x, turns) for x in (photograph[box.slices], window.put_back(render, box))
        )
        return np.rot90(self.network.super_resolve(image, coefficients, render), -turns)


def _checked_landmarks(landmarks: ArrayLike, height: int, width: int) -> list[Points]:
    try:
        points = np.asarray(landmarks, np.float64)
    except (TypeError, ValueError):
        raise UserError("The landmarks aren't numbers of shape (5, 2) for each face.") from None
    if points.size and (points.shape[-2:] != (5, 2) or points.ndim > 3):
        raise UserError(f"Landmarks of shape {points.shape} won't do: give (5, 2) for each face.")
    faces = points.reshape(-1, 5, 2)
    middles = faces.mean(axis=1)
    if not ((middles >= 0) & (middles <= (width, height))).all() or (faces <= 1).all((1, 2)).any():
        raise UserError(
            f"The landmarks aren't in this {width}x{height} image: give x and y in pixels."
        )
    for left_eye, right_eye, _, *mouth in faces:
        (across_x, across_y), (down_x, down_y) = right_eye - left_eye, np.mean(mouth, 0) - left_eye
        if across_x * down_y < across_y * down_x:
            raise UserError(
                "The landmarks' eyes are swapped: give the one on the picture's left first."
            )
    return list(faces)


def _paste(output: Pixels, restored: Pixels, box: Box, fade: float, grey: bool) -> None:
    """Blends the restored face into `output` in place, fading over `fade` pixels at its edges."""
    patch = resize(restored, box.width, box.height).astype(np.float32)
    if grey:
        patch = patch.mean(axis=2, keepdims=True)
    row_weights = _ramp(box.top, box.height, output.shape[0], fade)
    column_weights = _ramp(box.left, box.width, output.shape[1], fade)
    region = np.atleast_3d(output[box.slices])
    region[:] = (
        region + np.outer(row_weights, column_weights)[..., None] * (patch - region)
    ).round()


def _ramp(start: int, length: int, image_length: int, fade: float) -> NDArray[np.floating]:
    """Weights that rise from 0 at a span's ends to 1 inside. An end at the image's edge stays 1."""
    steps = np.arange(length) / fade
    rising, falling = steps + (start == 0), steps[::-1] + (start + length == image_length)
    return np.asarray(np.minimum(rising, falling).clip(max=1))
