"""A face crop or a whole photograph: detect, align, render the prior, enlarge, and paste back.

Only the regressor sees the aligned face. Its render is put back where the face is, and SAM3D runs
on the photograph's own pixels: turning or resizing a face this small costs most of the gain.
"""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from models.face.enlarger import Enlarger, EnlargerConfig
from models.face.sam3d import assemble_prior
from pipeline.data.images import Box, Pixels, resize
from pipeline.data.pictures import Picture, is_neutral
from pipeline.data.tensors import to_batch, to_images
from pipeline.face.detect import find_every_face
from pipeline.face.params import FACE_SIZE
from pipeline.face.window import Window, window_for
from pipeline.restoring.model import Model
from pipeline.restoring.outcome import (
    Outcome,
    Status,
    affordable_factor,
    enlarged,
    without_hidden_colour,
)
from pipeline.training.device import Device
from pipeline.training.weights import load_weights

COLUMNS = ("enlarged", "faces", "faces_restored")
MIN_SIDE = 12  # The smallest at which the gain was measured.
_MARGIN = 0.25  # Round a face's window, as a share of its side: the result fades out across it.


class FaceRestorer:
    """With no `detector`, each picture is taken for one aligned face."""

    def __init__(self, model: Model, detector: Path | None) -> None:
        self.detector, self.device = detector, Device.repeatable()
        self.network = self.device.place(load_weights(model.file, Enlarger, EnlargerConfig))
        self.scale = self.network.config.sam3d.scale

    def __call__(self, picture: Picture) -> Outcome:
        visible = without_hidden_colour(picture)
        photograph = visible.as_mode("RGB")
        windows = self._windows(photograph)
        small = [window for window in windows if MIN_SIDE <= window.side < FACE_SIZE]
        factor = affordable_factor(picture, self.scale)
        if not windows:
            reason = "no face found: if the picture is one tightly cropped face, add --aligned"
            return Outcome.refusal(reason, faces=0)
        if not small and max(window.side for window in windows) >= FACE_SIZE:
            reason = f"head already {FACE_SIZE} px or more across, which is what the model makes"
            details = {"enlarged": 1.0, "faces": len(windows), "faces_restored": 0}
            return Outcome(Status.UNCHANGED, reason, picture, details)
        if not small:
            reason = f"face under {MIN_SIDE} px across: any detail would be invented"
            return Outcome.refusal(reason, faces=len(windows))
        if factor == 1:
            reason = "too large to enlarge: crop it to the faces"
            return Outcome.refusal(reason, faces=len(windows))

        result, grey = enlarged(visible, factor), is_neutral(visible.pixels)
        for window in small:
            box = window.bounds(_MARGIN).inside(photograph)
            large = self._enlarge(photograph, window, box)
            _paste(result.pixels, large, box.scaled(factor), _MARGIN * window.side * factor, grey)
        details = {"enlarged": factor, "faces": len(windows), "faces_restored": len(small)}
        return Outcome(Status.RESTORED, "", result, details)

    def _windows(self, photograph: Pixels) -> list[Window]:
        height, width = photograph.shape[:2]
        if self.detector is None:
            return [Window(width / 2, height / 2, min(height, width))]
        faces = find_every_face(photograph, self.detector)
        return [window_for(landmarks, height, width) for landmarks in faces]

    @torch.no_grad()
    def _enlarge(self, photograph: Pixels, window: Window, box: Box) -> Pixels:
        def as_batch(image: Pixels) -> torch.Tensor:
            return to_batch([image]).to(self.device.device)

        renderer = self.network.prior
        face = renderer.regressor(as_batch(window.cut(photograph, FACE_SIZE // self.scale)))
        (drawn,) = to_images(renderer.draw(face, window.side))
        prior = assemble_prior(face, as_batch(window.put_back(drawn, box)))
        return to_images(self.network.sam3d(as_batch(photograph[box.slices]), prior))[0]


def _paste(picture: Pixels, large: Pixels, box: Box, fade: float, grey: bool) -> None:
    patch = resize(large, box.width, box.height).astype(np.float32)
    if grey:
        patch = patch.mean(axis=2, keepdims=True)
    down = _ramp(box.top, box.height, picture.shape[0], fade)
    across = _ramp(box.left, box.width, picture.shape[1], fade)
    region = np.atleast_3d(picture[box.slices])
    region[:] = (region + np.outer(down, across)[..., None] * (patch - region)).round()


def _ramp(start: int, length: int, whole: int, fade: float) -> NDArray[np.floating]:
    """From 0 at the ends of a span to 1 inside it. The picture's own edge needs no fading."""
    steps = np.arange(length) / fade
    rising, falling = steps + (start == 0), steps[::-1] + (start + length == whole)
    return np.asarray(np.minimum(rising, falling).clip(max=1))
