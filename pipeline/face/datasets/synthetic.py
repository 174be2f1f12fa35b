"""Draws portraits of no real person from the built-in head, framed as CelebA's are."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from biorestore.images.pixels import Pixels
from models.face.mesh.coefficients import EXPRESSION, IDENTITY, TEXTURE, Coefficients
from models.face.mesh.head import built_in_head
from models.face.mesh.morphable import MorphableModel
from models.face.mesh.renderer import CAMERA_DISTANCE, FOCAL_LENGTH, render
from pipeline.core.seeds import rng_for

WIDTH, HEIGHT = 178, 218
_WINDOW = 142  # The renderer's frame is CelebA's central square.
_OVERSAMPLING = 2
_SIDE = _WINDOW * _OVERSAMPLING
_LEFT, _TOP = (WIDTH - _WINDOW) // 2 * _OVERSAMPLING, (HEIGHT - _WINDOW) // 2 * _OVERSAMPLING
_ROWS, _COLUMNS = np.indices((HEIGHT * _OVERSAMPLING, WIDTH * _OVERSAMPLING), dtype=np.float32)[
    ..., None
]
_Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Portrait:
    image: Pixels
    landmarks: NDArray[np.float64]  # (5, 2) in pixels of the image.
    truth: Coefficients  # They render the central square.


def draw_portrait(seed: int, person: int, capture: int) -> Portrait:
    person_random, capture_random = (
        rng_for(seed, "face", person),
        rng_for(seed, "face", person, capture),
    )
    pose = capture_random.normal(0, 1, 6).clip(-2, 2) * [0.09, 0.22, 0.05, 0.04, 0.03, 0.25]
    pose += [0, 0, 0, -0.35 * pose[1], 0.08, -0.4]
    light = capture_random.normal(0, 1, 9) * [0.04, 0.07, 0.04, 0.13, 0.02, 0.02, 0.02, 0.02, 0.02]
    light += [-0.12, 0.12, 0.36, 0, 0, 0, 0, 0, 0]
    identity, texture = (
        person_random.normal(0, 1, count).clip(-2, 2) for count in (IDENTITY, TEXTURE)
    )
    expression = capture_random.normal(0, 0.8, EXPRESSION).clip(-1.5, 1.5)
    expression[0] += 0.7  # People tend to smile for a portrait.
    vector = np.concatenate([identity, expression, texture, light, pose])
    truth = Coefficients.from_vector(torch.tensor(vector, dtype=torch.float32)[None])

    head = _detailed_head()
    rendering = render(head, truth, _SIDE)
    colours = head.texture(truth)[0].clamp(0, 1).numpy()
    skin, hair = np.median(colours[head.skin > 0.99], axis=0), colours[-1]
    image = _background(pose, skin, hair, person_random, capture_random)
    face = (rendering.image[0].permute(1, 2, 0).numpy() + 1) / 2
    coverage, is_skin = (
        rendering.coverage[0, 0, ..., None].numpy(),
        rendering.skin[0, 0, ..., None].numpy(),
    )
    face = face * (1 + (1 - is_skin) * 0.16 * _strands(person_random)[:_SIDE, :_SIDE])
    window = image[_TOP : _TOP + _SIDE, _LEFT : _LEFT + _SIDE]
    window += coverage * (face - window)

    small = cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    pixels = (
        (255 * small + capture_random.normal(0, 1, small.shape))
        .round()
        .clip(0, 255)
        .astype(np.uint8)
    )
    landmarks = (rendering.landmarks[0].numpy() * _SIDE + [_LEFT, _TOP]) / _OVERSAMPLING
    return Portrait(pixels, landmarks, truth)


def _background(
    pose: _Floats,
    skin: _Floats,
    hair: _Floats,
    person_random: np.random.Generator,
    capture_random: np.random.Generator,
) -> _Floats:
    """Paints what lies behind the head: a wall, long hair, the neck and the shoulders."""
    pixels_per_unit = _SIDE * FOCAL_LENGTH / (CAMERA_DISTANCE - pose[5] + 0.3)
    x = (_COLUMNS - _LEFT - _SIDE / 2) / pixels_per_unit - float(pose[3] - 0.3 * pose[1])
    y = (_TOP + _SIDE / 2 - _ROWS) / pixels_per_unit - float(pose[4])
    tint = capture_random.uniform(0.5, 0.85) + capture_random.normal(0, 0.04, 3)
    wall = (tint + capture_random.normal(0, 0.05, (3, 3, 1))).astype(np.float32)
    image = np.asarray(
        cv2.resize(wall, _ROWS.shape[1::-1], interpolation=cv2.INTER_CUBIC), np.float32
    )

    def paint(inside: _Floats, colour: _Floats) -> None:
        image[:] += (inside * 40 + 0.5).clip(0, 1) * (colour - image)

    length, volume = person_random.choice([0.1, 0.2, 0.9, 1.5]), person_random.uniform(0.82, 0.95)
    tall = np.where(y > 0.25, 0.95, 0.35 + length)
    outline = 1 - (x / volume) ** 2 - np.abs((y - 0.25) / tall) ** np.where(y > 0.25, 2, 4)
    paint(outline, 0.72 * hair * (1 + 0.14 * _strands(person_random)))
    shadow = 0.82 - 0.3 * np.exp(-(((y + 1) / 0.3) ** 2))
    paint(np.minimum(0.4 + 0.3 * (y + 1) ** 2 - np.abs(x), -y), skin * shadow)
    shirt = np.minimum(-1.2 - 0.16 * x**2 - y, np.hypot(x, y + 1) - 0.58)
    paint(shirt, capture_random.uniform(0.1, 0.7, 3) * (1 - 0.1 * x**2))
    return image


def _strands(random: np.random.Generator) -> _Floats:
    coarse = random.standard_normal((8, 110), np.float32)
    stretched = cv2.resize(coarse, _ROWS.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return np.asarray(stretched, np.float32)[..., None]


@cache
def _detailed_head() -> MorphableModel:
    return built_in_head(detail=3)
