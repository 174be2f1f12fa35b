"""Draws synthetic near-infrared eyes. An identity fixes the anatomy, and a capture the pose."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import Circle, Iris, bilinear_sample

Floats = NDArray[np.floating[Any]]
WIDTH, HEIGHT = 640, 480
_RINGS, _ANGLES = 96, 720
_Y, _X = np.indices((HEIGHT, WIDTH), dtype=np.float32)
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Eye:
    """What stays the same between captures. `texture` is polar, from the pupil outwards."""

    texture: Floats
    radius: float
    grey: float
    skin: float
    lid_height: float
    lashes: int

    @classmethod
    def draw(cls, random: Generator) -> Self:
        return cls(
            texture=_stroma(random),
            radius=random.uniform(88, 118),
            grey=random.uniform(80, 118),
            skin=random.uniform(150, 185),
            lid_height=random.uniform(0.68, 1.0),
            lashes=int(random.integers(70, 130)),
        )


def capture(
    eye: Eye, random: Generator, openness: float = 1, focus: float = 0.7
) -> tuple[Pixels, Iris]:
    """Returns a frame and its iris's true circles. `focus` is the lens blur's sigma in pixels."""
    radius = eye.radius * random.uniform(0.95, 1.05)
    x, y = WIDTH / 2 + random.uniform(-50, 50), HEIGHT / 2 + random.uniform(-15, 45)
    dx, dy = random.normal(0, 0.015 * radius, 2).tolist()
    iris = Iris(Circle(x + dx, y + dy, radius * random.uniform(0.25, 0.5)), Circle(x, y, radius))

    # Lids are parabolas that meet at the corners. Lengths are iris radii from the opening's middle.
    middle, tilt = x + random.uniform(-0.25, 0.25) * radius, random.normal(0, 0.04)
    across = (_X[:1] - middle) / radius
    arch = 1 - (across / 2.3) ** 2
    corners = y + radius * (0.25 + tilt * across)
    upper = corners - radius * arch * (0.25 + eye.lid_height * random.uniform(0.88, 1.1)) * openness
    lower = corners + radius * arch * random.uniform(0.62, 0.85)

    eyeball = _eyeball(eye, iris, random) * (1 - 0.3 * (across / 2.3) ** 2)
    eyeball *= 1 - 0.4 * np.exp(-(_Y - upper).clip(min=0) / (0.13 * radius))
    opening = _step(_Y - upper, 2) * _step(lower - _Y, 2)
    frame = opening * eyeball + (1 - opening) * _skin(eye, upper, lower, arch, radius, random)
    frame *= 1 - 0.85 * _lashes(eye, upper[0], lower[0], middle, radius, random)

    light = random.uniform(0.9, 1.1) + random.normal(0, 0.08) * (_X / WIDTH - 0.5)
    frame *= light * (1 - 0.95 * ((_X / WIDTH - 0.5) ** 2 + (_Y / HEIGHT - 0.5) ** 2))
    frame += 255 * opening * _glints(iris.pupil, random)
    blurred = cv2.GaussianBlur(frame.astype(np.float32), (0, 0), focus)
    noisy = blurred + random.uniform(1.2, 2.2) * random.standard_normal(frame.shape, np.float32)
    return noisy.round().clip(0, 255).astype(np.uint8), iris


def _stroma(random: Generator) -> Floats:
    """Relative brightness: radial fibres, a ragged collarette, crypts and contraction furrows."""
    shape = (_RINGS, _ANGLES)
    outwards = np.linspace(0, 1, _RINGS, dtype=np.float32)[:, None]
    rows, columns = np.indices(shape, dtype=np.float32)
    fibres = 0.07 * _noise(random, shape, 9, 1.3) + 0.045 * _noise(random, shape, 3, 2.5)
    fibres = bilinear_sample(
        fibres, columns + 2.5 * _noise(random, shape, 9, 14), rows, cv2.BORDER_WRAP
    )
    texture = 1 + fibres * (1.25 - 0.7 * outwards) + 0.012 * _noise(random, shape, 10, 16)

    collarette = random.uniform(0.25, 0.4) + 0.035 * _noise(random, (1, _ANGLES), 1, 6)
    texture += 0.11 * np.exp(-(((outwards - collarette) / 0.04) ** 2))
    texture -= 0.08 * _step(collarette - outwards, 0.1)
    crypts = _step(_noise(random, shape, 3.2, 3) - random.uniform(1.6, 2.1), 0.5)
    texture -= 0.3 * crypts * np.exp(-(((outwards - collarette - 0.1) / 0.3) ** 2))
    for furrow in random.uniform(0.68, 0.9, 3).tolist():
        arcs = _step(_noise(random, (1, _ANGLES), 1, 35), 1)
        texture -= 0.08 * arcs * np.exp(-(((outwards - furrow) / 0.012) ** 2))
    return np.asarray(texture * (1 - 0.16 * outwards**5), np.float32)


def _eyeball(eye: Eye, iris: Iris, random: Generator) -> Floats:
    pupil, limbus = iris.pupil, iris.limbus
    past_pupil = np.hypot(_X - pupil.x, _Y - pupil.y) - pupil.radius
    past_limbus = np.hypot(_X - limbus.x, _Y - limbus.y) - limbus.radius
    outwards = (past_pupil / (past_pupil - past_limbus)).clip(0, 1) ** random.uniform(0.92, 1.08)
    turn = np.arctan2(_Y - pupil.y, _X - pupil.x) / (2 * np.pi) + random.normal(0, 0.008)
    stroma = bilinear_sample(
        eye.texture, turn % 1 * _ANGLES, outwards * (_RINGS - 1), cv2.BORDER_WRAP
    )
    sclera = (eye.skin + 18) * (1 + 0.012 * _frame_noise(random, 14))
    eyeball = eye.grey * stroma + _step(past_limbus, 9) * (sclera - eye.grey * stroma)
    return np.asarray(16 + _step(past_pupil, 2) * (eyeball - 16), np.float32)


def _skin(
    eye: Eye, upper: Floats, lower: Floats, arch: Floats, radius: float, random: Generator
) -> Floats:
    above, below = (upper - _Y) / radius, (_Y - lower) / radius
    folds = (
        0.22 * np.exp(-(((above - 0.4) / 0.045) ** 2))
        + 0.12 * np.exp(-(((above - 0.5) / 0.2) ** 2))
        + 0.45 * np.exp(-((above / 0.05) ** 2))
        + 0.25 * np.exp(-((below / 0.025) ** 2))
        - 0.1 * np.exp(-(((below - 0.08) / 0.04) ** 2))
        + 0.07 * np.exp(-(((below - 0.55) / 0.12) ** 2))
    ) * _step(arch + 0.05, 0.4)
    brow = _step(above + 0.3 * arch - 1.75, 0.5) * (0.4 + 0.1 * _frame_noise(random, 3))
    pores = 0.014 * _frame_noise(random, 3) + 0.02 * _frame_noise(random, 40)
    return np.asarray(eye.skin * (1 - folds - brow + pores), np.float32)


def _lashes(
    eye: Eye, upper: Floats, lower: Floats, middle: float, radius: float, random: Generator
) -> Floats:
    canvas = np.zeros((HEIGHT, WIDTH), np.uint8)
    along = np.linspace(0, 1, 8)
    for lid, count, longest, curl in (
        (upper, eye.lashes, 0.5, -1),
        (lower, eye.lashes // 3, 0.28, 1),
    ):
        for across in random.uniform(-2, 2, count):
            root = int(np.clip(middle + across * radius, 0, WIDTH - 1))
            length = radius * longest * random.uniform(0.45, 1)
            # An upper lash dips in front of the eye before it curls up.
            dip = random.uniform(0.2, 1.3) if curl < 0 else 0
            x = root + length * (0.4 * across + random.normal(0, 0.2)) * along**1.5
            y = lid[root] + curl * 0.06 * radius + length * (dip * along + curl * along**2)
            points = (np.stack([x, y], 1) * 2**_SUBPIXEL_BITS).astype(np.int32)
            shade = int(random.integers(150, 256))
            cv2.polylines(canvas, [points], False, shade, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas.astype(np.float32) / 255


def _glints(pupil: Circle, random: Generator) -> Floats:
    x, y = pupil.x + random.normal(0, 3), pupil.y + random.normal(4, 3)
    return _step(4 - np.hypot(np.abs(_X - x) - 9, _Y - y), 2)


def _noise(random: Generator, shape: tuple[int, int], down: float, across: float) -> Floats:
    """Smooth noise of unit standard deviation that wraps at its edges."""
    rows, columns = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])
    gain = np.exp(-2 * np.pi**2 * ((rows * down) ** 2 + (columns * across) ** 2))
    noise = np.fft.irfft2(np.fft.rfft2(random.standard_normal(shape)) * gain, shape)
    return np.asarray(noise / noise.std(), np.float32)


def _frame_noise(random: Generator, grain: int) -> Floats:
    coarse = random.standard_normal((HEIGHT // grain, WIDTH // grain), np.float32)
    return np.asarray(
        cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC), np.float32
    )


def _step(value: Floats, width: float) -> Floats:
    """A linear ramp from 0 to 1, `width` wide and centred on zero."""
    return np.asarray((value / width + 0.5).clip(0, 1), np.float32)
