"""Iris quality, on a synthetic eye."""

import cv2
import numpy as np
import pytest

from biorestore.iris.quality import Quality, measure_quality
from tests.stand_ins import eye_frame


def test_noise_passes_for_neither_focus_nor_texture():
    clean, iris = eye_frame(1)
    soft = cv2.GaussianBlur(clean, (0, 0), 3)
    grainy = np.random.default_rng(0).normal(soft, 4).round().clip(0, 255).astype(np.uint8)
    sharp, blurred, noisy = (measure_quality(frame, iris) for frame in (clean, soft, grainy))
    assert max(blurred.focus, noisy.focus) < 0.7 * sharp.focus
    assert noisy.texture < blurred.texture < sharp.texture


def test_the_stored_quality_keeps_its_keys_and_their_scales():
    quality = Quality(radius=96, dilation=0.4, visible=0.7, brightness=110, texture=2, focus=1.125)
    assert quality.as_numbers() == pytest.approx(
        {"radius": 96, "visible": 0.7, "sharpness": 0.9, "dilation": 0.4, "brightness": 110}
        | {"texture": 2}
    )
