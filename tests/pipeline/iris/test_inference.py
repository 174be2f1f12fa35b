"""A PyTorch model as the library's restorer."""

import cv2
import numpy as np
import torch

from biorestore.images.pixels import ImageData
from biorestore.iris.geometry import crop_box, crop_iris
from models.iris.gformer import Gformer, GformerConfig
from pipeline.iris.inference import CropRestorer, load_iris_restorer
from pipeline.training.device import Device
from pipeline.training.weights import load_weights
from tests.stand_ins import LIMITS, abs_difference, eye_frame, iris_model

CLEAN, TRUTH = eye_frame(1)
BLURRED = cv2.GaussianBlur(CLEAN, (0, 0), 3)


def test_a_loaded_model_restores_the_iris_by_its_own_size_and_limits():
    restorer = load_iris_restorer(iris_model())
    assert (restorer.crop_size, restorer.limits) == (256, LIMITS)
    result = restorer(ImageData(BLURRED))
    assert result.status == "restored"
    change = abs_difference(result.output.pixels, BLURRED)
    assert (change[crop_box(TRUTH, 1.4).slices] > 0).mean() > 0.5
    assert not change[0].any()
    crop = load_iris_restorer(iris_model(), "crop")(ImageData(BLURRED)).output
    assert crop.pixels.shape == (256, 256)


def test_bf16_is_repeatable_and_within_a_grey_level_of_fp32():
    network = load_weights(iris_model().file, Gformer, GformerConfig)
    crops = [crop_iris(BLURRED, TRUTH, 2.3, 256)[0]]
    exact, fast, again = (
        CropRestorer(network, Device(torch.device("cpu"), bf16))(crops)
        for bf16 in (False, True, True)
    )
    assert abs_difference(exact, crops).mean() > 1
    assert abs_difference(fast, exact).max() == 1
    assert np.array_equal(fast, again)
