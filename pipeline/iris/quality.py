"""How fit a capture is to be a training target or an enrolment."""

from dataclasses import dataclass

import cv2
import numpy as np

from pipeline.data.images import Pixels
from pipeline.iris.geometry import Iris
from pipeline.iris.unwrap import unwrap


@dataclass(frozen=True)
class Quality:
    """All but `radius` are measured on the rubber sheet, and so compare across cameras."""

    radius: float  # Of the iris, in pixels of the frame.
    visible: float  # The share of the iris that nothing hides.
    sharpness: float  # Fine texture over coarse texture, round the iris.
    dilation: float  # Pupil radius over iris radius.
    brightness: float  # The iris's median grey level.


def measure(frame: Pixels, iris: Iris) -> Quality:
    sheet = unwrap(frame, iris)
    sharpness = brightness = 0.0
    if sheet.visible.any():
        small, medium, large = (
            cv2.GaussianBlur(sheet.texture, (0, 0), sigmaX=sigma, sigmaY=1) for sigma in (0.7, 2, 6)
        )
        fine, coarse = (
            float(np.median(np.abs(band[sheet.visible])))
            for band in (small - medium, medium - large)
        )
        sharpness = fine / (coarse + 0.05)
        brightness = float(np.median(sheet.texture[sheet.visible]))
    return Quality(
        radius=iris.limbus.radius,
        visible=float(sheet.visible.mean()),
        sharpness=sharpness,
        dilation=iris.pupil.radius / iris.limbus.radius,
        brightness=brightness,
    )
