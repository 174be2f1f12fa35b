"""Draws synthetic near-infrared eyes. An identity fixes the anatomy, and a capture the pose."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from biorestore.circles import Circle, Iris
from biorestore.images.pixels import Pixels
from biorestore.iris.geometry import bilinear_sample
from pipeline.iris.datasets.appearance import Glint, Rig, Stroma, Traits

Floats = NDArray[np.floating[Any]]
_RINGS, _ANGLES = 96, 720
_SUBPIXEL_BITS = 4
_PLAIN_TRAITS, _PLAIN_RIG = Traits(), Rig()


@dataclass(frozen=True)
class Eye:
    """What stays the same between captures. `texture` is polar, from the pupil outwards."""

    traits: Traits
    texture: Floats
    radius: float
    grey: float
    skin: float
    lid_height: float
    lashes: int
    pupil_outline: Floats  # At each angle, the share by which the pupil exceeds its circle.

    @classmethod
    def draw(cls, random: Generator, traits: Traits = _PLAIN_TRAITS) -> Self:
        return cls(
            traits=traits,
            texture=_stroma(traits.stroma, random),
            radius=random.uniform(88, 118),
            grey=random.uniform(*traits.iris_grey),
            skin=random.uniform(*traits.skin_grey),
            lid_height=random.uniform(*traits.upper_lid),
            lashes=int(random.integers(70, 130) * traits.lashes.density),
            pupil_outline=_pupil_outline(traits.pupil_ripple, random),
        )


@dataclass(frozen=True)
class _Lids:
    """Parabolas that meet at the eye's corners. Each array has a value for each column."""

    middle: float  # The column of the opening's middle.
    across: Floats  # Iris radii from there.
    arch: Floats  # 1 in the middle, and 0 at the corners.
    upper: Floats  # The row of the lid's edge.
    lower: Floats


def capture(
    eye: Eye, random: Generator, openness: float = 1, focus: float = 0.7, rig: Rig = _PLAIN_RIG
) -> tuple[Pixels, Iris]:
    """Returns a frame and its iris's true circles. `focus` is the lens blur's sigma in pixels."""
    radius = eye.radius * rig.zoom * random.uniform(0.95, 1.05)
    x = rig.width / 2 + rig.wander * random.uniform(-50, 50)
    y = rig.height / 2 + rig.wander * random.uniform(-15, 45)
    dx, dy = random.normal(0, 0.015 * radius, 2).tolist()
    pupil = Circle(x + dx, y + dy, radius * random.uniform(*eye.traits.dilation))
    iris = Iris(pupil, Circle(x, y, radius))
    lids = _lids(eye, iris.limbus, openness, rig, random)

    rows, _ = _grid(rig)
    eyeball = _eyeball(eye, iris, rig, random) * (1 - 0.3 * (lids.across / 2.3) ** 2)
    below_lid = rows - lids.upper
    eyeball *= 1 - eye.traits.lid_shadow * np.exp(-below_lid.clip(min=0) / (0.13 * radius))
    opening = _step(below_lid, 2) * _step(lids.lower - rows, 2)
    frame = opening * eyeball + (1 - opening) * _skin(eye, lids, radius, rig, random)
    frame += 255 * _spots(_sparkles(eye.traits.sparkles, lids, radius, random), 0, 0, rig)
    frame *= 1 - eye.traits.lashes.opacity * _lashes(eye, lids, radius, rig, random)

    frame *= _light(rig, random)
    lamps_x, lamps_y = pupil.x + random.normal(0, 3), pupil.y + random.normal(4, 3)
    frame += 255 * opening * _spots(rig.glints, lamps_x, lamps_y, rig)
    return _record(frame, focus, rig, random), iris


def _stroma(stroma: Stroma, random: Generator) -> Floats:
    """Relative brightness: radial fibres, a ragged collarette, crypts and contraction furrows."""
    shape = (_RINGS, _ANGLES)
    outwards = np.linspace(0, 1, _RINGS, dtype=np.float32)[:, None]
    rows, columns = np.indices(shape, dtype=np.float32)
    fibres = 0.07 * _noise(random, shape, 9, 1.3 * stroma.fibre_width)
    fibres += 0.045 * _noise(random, shape, 3, 2.5 * stroma.fibre_width)
    fibres = stroma.fibres * bilinear_sample(
        fibres, columns + 2.5 * _noise(random, shape, 9, 14), rows, cv2.BORDER_WRAP
    )
    texture = 1 + fibres * (1.25 - 0.7 * outwards) + 0.012 * _noise(random, shape, 10, 16)

    collarette = random.uniform(0.25, 0.4) + 0.035 * _noise(random, (1, _ANGLES), 1, 6)
    texture += 0.11 * stroma.collarette * np.exp(-(((outwards - collarette) / 0.04) ** 2))
    texture -= stroma.pupillary_shade * _step(collarette - outwards, 0.1)
    hollows = _noise(random, shape, 3.2 * stroma.crypt_size, 3 * stroma.crypt_size)
    crypts = _step(hollows - random.uniform(*stroma.crypt_rarity), 0.5)
    texture -= 0.3 * stroma.crypts * crypts * np.exp(-(((outwards - collarette - 0.1) / 0.3) ** 2))
    for furrow in random.uniform(0.68, 0.9, 3).tolist():
        arcs = _step(_noise(random, (1, _ANGLES), 1, 35), 1)
        texture -= 0.08 * stroma.furrows * arcs * np.exp(-(((outwards - furrow) / 0.012) ** 2))

    inwards = 1 - 2 * _step(outwards - collarette - 0.15, 0.4)
    for size, strength in stroma.mottling:
        # Fine relief gathers near the pupil, whereas broad patches lie anywhere.
        envelope = 1 + stroma.smooth_periphery * inwards / size**0.25
        texture *= np.exp(strength * envelope * _noise(random, shape, size, 1.2 * size))
    if stroma.freckles:
        size = random.uniform(2, 6)
        texture *= 1 - stroma.freckles * _step(_noise(random, shape, size, size) - 2.4, 1)
    if stroma.ruff:
        width = random.uniform(0.02, 0.06) * np.exp(0.3 * _noise(random, (1, _ANGLES), 1, 3))
        texture *= 1 - stroma.ruff * np.exp(-((outwards / width) ** 2))
    return np.asarray(texture * (1 - stroma.limbal_ring * outwards**5), np.float32)


def _pupil_outline(ripple: float, random: Generator) -> Floats:
    if not ripple:
        return np.zeros(_ANGLES, np.float32)
    lobes, beads = (_noise(random, (1, _ANGLES), 1, size)[0] for size in (35, 4))
    return ripple * (lobes - lobes.mean() + 0.3 * beads)


def _lids(eye: Eye, limbus: Circle, openness: float, rig: Rig, random: Generator) -> _Lids:
    radius = limbus.radius
    middle = limbus.x + random.uniform(-0.25, 0.25) * radius
    across = (_grid(rig)[1] - middle) / radius
    arch = 1 - (across / 2.3) ** 2
    corners = limbus.y + radius * (0.25 + random.normal(eye.traits.lid_tilt, 0.04) * across)
    upper = corners - radius * arch * (0.25 + eye.lid_height * random.uniform(0.88, 1.1)) * openness
    lower = corners + radius * arch * random.uniform(*eye.traits.lower_lid)
    return _Lids(middle, across, arch, upper, lower)


def _eyeball(eye: Eye, iris: Iris, rig: Rig, random: Generator) -> Floats:
    traits, pupil, limbus = eye.traits, iris.pupil, iris.limbus
    y, x = _grid(rig)
    stretch = random.uniform(0.92, 1.08)
    turn = np.arctan2(y - pupil.y, x - pupil.x) / (2 * np.pi) + random.normal(0, 0.008)
    angle = (turn - np.floor(turn)) * _ANGLES
    outline = pupil.radius * (1 + eye.pupil_outline)
    past_pupil = np.hypot(x - pupil.x, y - pupil.y) - outline.take(angle.astype(int), mode="wrap")
    past_limbus = np.hypot(x - limbus.x, (y - limbus.y) * traits.limbus_aspect) - limbus.radius
    # Far above and below an oval limbus, the two distances could meet.
    outwards = (past_pupil / (past_pupil - past_limbus).clip(min=1)).clip(0, 1) ** stretch
    stroma = bilinear_sample(eye.texture, angle, outwards * (_RINGS - 1), cv2.BORDER_WRAP)
    stroma *= eye.grey
    sclera = (eye.skin + traits.sclera_over_skin) * (1 + 0.012 * _frame_noise(rig, random, 14))
    eyeball = stroma + _step(past_limbus, traits.limbus_softness) * (sclera - stroma)
    outside_pupil = _step(past_pupil, traits.pupil_softness)
    return np.asarray(traits.pupil_grey + outside_pupil * (eyeball - traits.pupil_grey), np.float32)


def _skin(eye: Eye, lids: _Lids, radius: float, rig: Rig, random: Generator) -> Floats:
    rows, _ = _grid(rig)
    above, below = (lids.upper - rows) / radius, (rows - lids.lower) / radius
    folds = (
        0.22 * np.exp(-(((above - 0.4) / 0.045) ** 2))
        + 0.12 * np.exp(-(((above - 0.5) / 0.2) ** 2))
        + 0.45 * np.exp(-((above / 0.05) ** 2))
        + 0.25 * np.exp(-((below / 0.025) ** 2))
        - 0.1 * np.exp(-(((below - 0.08) / 0.04) ** 2))
        + 0.07 * np.exp(-(((below - 0.55) / 0.12) ** 2))
    ) * _step(lids.arch + 0.05, 0.4)
    brow = _step(above + 0.3 * lids.arch - 1.75, 0.5) * (0.4 + 0.1 * _frame_noise(rig, random, 3))
    pores = 0.014 * _frame_noise(rig, random, 3) + 0.02 * _frame_noise(rig, random, 40)
    return np.asarray(eye.skin * (1 - folds - brow + eye.traits.skin_roughness * pores), np.float32)


def _lashes(eye: Eye, lids: _Lids, radius: float, rig: Rig, random: Generator) -> Floats:
    lashes = eye.traits.lashes
    canvas = np.zeros((rig.height, rig.width), np.uint8)
    along = np.linspace(0, 1, 8)
    for lid, count, longest, curl in (
        (lids.upper, eye.lashes, 0.5, -1),
        (lids.lower, eye.lashes // 3, 0.28, 1),
    ):
        for across in random.uniform(-2, 2, count).tolist():
            root = int(lids.middle + across * radius)
            length = radius * longest * lashes.length * random.uniform(0.45, 1)
            # An upper lash dips in front of the eye before it curls up.
            dip = lashes.dip * random.uniform(0.2, 1.3) if curl < 0 else 0
            lean, shade = 0.4 * across + random.normal(0, 0.2), int(random.integers(150, 256))
            if not 0 <= root < rig.width:
                continue
            x = root + length * lean * along**1.5
            y = lid[root] + curl * 0.06 * radius + length * (dip * along + curl * along**2)
            points = (np.stack([x, y], 1) * 2**_SUBPIXEL_BITS).astype(np.int32)
            cv2.polylines(canvas, [points], False, shade, lashes.width, cv2.LINE_AA, _SUBPIXEL_BITS)
    cover = canvas.astype(np.float32) / 255
    return _blur(cover, lashes.blur) if lashes.blur else cover


def _sparkles(count: int, lids: _Lids, radius: float, random: Generator) -> list[Glint]:
    """Highlights that face the lamps: on the tears along the lower lid, and on the upper's skin."""
    sparkles = []
    for _ in range(count):
        lid, scatter = (lids.lower, 0.03) if random.random() < 0.5 else (lids.upper, -0.2)
        x = int(random.normal(lids.middle, 0.25 * radius)) % len(lid)
        y = float(lid[x]) + scatter * radius * random.normal(0.7, 1)
        sparkles.append(Glint(x, y, random.uniform(0.5, 2), random.uniform(0.15, 0.9)))
    return sparkles


def _spots(glints: Iterable[Glint], x: float, y: float, rig: Rig) -> Floats:
    """The light of glints that are placed from (x, y)."""
    rows, columns = _grid(rig)
    light = np.zeros((rig.height, rig.width), np.float32)
    for glint in glints:
        down, across = rows - y - glint.y, columns - x - glint.x
        reach = glint.radius + glint.softness
        near_rows, near_columns = abs(down[:, 0]) < reach, abs(across) < reach
        distance = np.hypot(across[near_columns], down[near_rows])
        spot = _step(glint.radius - distance, glint.softness)
        light[np.ix_(near_rows, near_columns)] += glint.strength * spot
    return light


def _light(rig: Rig, random: Generator) -> Floats:
    rows, columns = _grid(rig)
    down, across = rows / rig.height - 0.5, columns / rig.width - 0.5
    light = random.uniform(0.9, 1.1) + random.normal(rig.side_light, 0.08) * across
    falloff = 1 - rig.vignetting * (across**2 + down**2)
    return np.asarray((light + rig.top_light * down) * falloff, np.float32)


def _record(scene: Floats, focus: float, rig: Rig, random: Generator) -> Pixels:
    """Passes the scene through the lens, the sensor and the camera's processing."""
    frame = rig.gain * _blur(scene, focus + rig.extra_blur) + rig.black_level
    frame += random.uniform(*rig.noise) * random.standard_normal(frame.shape, np.float32)
    if rig.sharpening:
        frame = frame.clip(0, 255)
        frame += rig.sharpening * (frame - _blur(frame, rig.sharpening_sigma))
    return frame.round().clip(0, 255).astype(np.uint8)


def _grid(rig: Rig) -> tuple[Floats, Floats]:
    """The frame's rows, as (height, 1), and its columns, as (width,)."""
    return np.arange(rig.height, dtype=np.float32)[:, None], np.arange(rig.width, dtype=np.float32)


def _blur(image: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def _noise(random: Generator, shape: tuple[int, int], down: float, across: float) -> Floats:
    """Smooth noise of unit standard deviation that wraps at its edges."""
    rows, columns = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])
    gain = np.exp(-2 * np.pi**2 * ((rows * down) ** 2 + (columns * across) ** 2))
    noise = np.fft.irfft2(np.fft.rfft2(random.standard_normal(shape)) * gain, shape)
    return np.asarray(noise / noise.std(), np.float32)


def _frame_noise(rig: Rig, random: Generator, grain: int) -> Floats:
    coarse = random.standard_normal((rig.height // grain, rig.width // grain), np.float32)
    return np.asarray(
        cv2.resize(coarse, (rig.width, rig.height), interpolation=cv2.INTER_CUBIC), np.float32
    )


def _step(value: Floats, width: float) -> Floats:
    """A linear ramp from 0 to 1, `width` wide and centred on zero."""
    return np.asarray((value / width + 0.5).clip(0, 1), np.float32)
