"""A camera, from the light that reaches its lens to the file that it writes."""

import io
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from biorestore.images.pixels import Pixels

Psf = NDArray[np.float32]  # A point-spread function: odd sides, centred, with a sum of 1.

JPEG_BLOCK = 16  # In pixels, with halved chroma.
_SATURATED = 245


@dataclass(frozen=True)
class Camera:
    """A lens blurs linear light. Then the sensor samples it, with noise, and software follows."""

    psf: Psf | None = None
    gamma: float = 2.2  # Of the tone curve. A camera that has none has 1.
    reduction: float = 1  # How many times further away the subject is.
    electrons: float = 5000  # That a white pixel collects: fewer give more shot noise.
    sharpening: float = 0  # The strength of an unsharp mask.
    jpeg_quality: int = 0  # 0 for a lossless file.
    highlights: float = 1  # How much brighter than white a saturated pixel, such as a glint, was.
    sharpening_sigma: float = 1.2
    jpeg_offset: tuple[int, int] = (0, 0)

    def capture(self, image: Pixels, rng: np.random.Generator) -> Pixels:
        """Records the scene in a sharp grey or RGB image, `reduction` times smaller."""
        to_light = np.linspace(0, 1, 256, dtype=np.float32) ** np.float32(self.gamma)
        to_light[_SATURATED:] *= np.linspace(1, self.highlights, 256 - _SATURATED)
        light: cv2.typing.MatLike = cv2.LUT(image, to_light)
        if self.psf is not None:
            light = cv2.filter2D(light, -1, cv2.flip(self.psf, -1), borderType=cv2.BORDER_REFLECT)
        if self.reduction != 1:
            size = [max(1, round(side / self.reduction)) for side in image.shape[1::-1]]
            light = cv2.resize(light, size, interpolation=cv2.INTER_AREA)
        light = light.clip(min=0)
        # The normal approximation of Poisson's law, which is several times as quick to draw.
        noise = np.sqrt(light / self.electrons) * rng.standard_normal(light.shape, np.float32)
        levels = 255 * (light + noise).clip(0, 1) ** np.float32(1 / self.gamma)
        if self.sharpening:
            smooth = cv2.GaussianBlur(levels, (0, 0), self.sharpening_sigma)
            levels += self.sharpening * (levels - smooth)
        pixels = np.asarray(levels.round().clip(0, 255), np.uint8)
        return compress(pixels, self.jpeg_quality, self.jpeg_offset)


def compress(image: Pixels, quality: int, offset: tuple[int, int]) -> Pixels:
    """The image after JPEG with halved chroma, or as it is if `quality` is 0.

    It starts `offset` rows and columns into a block, as a crop of a larger picture does.
    """
    if not quality:
        return image
    rows, columns = offset
    picture = cv2.copyMakeBorder(image, rows, 0, columns, 0, cv2.BORDER_REFLECT)
    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(file))[rows:, columns:].copy()
