import numpy as np

from biorestore.images.pixels import ImageData
from biorestore.images.upscaling import upscale


def test_upscaling_keeps_hidden_pixels_and_lets_none_show_at_the_rim():
    alpha = np.pad(np.full((6, 6), 255, np.uint8), 5)
    result = upscale(ImageData(np.where(alpha, 90, 250).astype(np.uint8), alpha), 4)
    assert set(result.pixels[result.alpha > 0]) == {90}
    assert result.pixels[0, 0] == 250


def test_an_image_with_nothing_visible_is_only_upscaled():
    pixels = np.arange(36, dtype=np.uint8).reshape(6, 6)
    result = upscale(ImageData(pixels, np.zeros_like(pixels)), 2)
    assert np.array_equal(result.pixels, upscale(ImageData(pixels), 2).pixels)
