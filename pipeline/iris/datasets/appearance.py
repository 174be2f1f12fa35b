"""How synthetic eyes differ: by their own traits, and by the rig that captures them.

The defaults are one plain eye under one plain rig. Each `draw` spans what near-infrared cameras
show, so that a model trained on drawn eyes can't rely on any one look.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

Range = tuple[float, float]


@dataclass(frozen=True)
class Stroma:
    """The make-up of an iris's texture. Strengths are shares of the iris's brightness."""

    fibres: float = 1  # Times the plain strength, as are `collarette`, `crypts` and `furrows`.
    fibre_width: float = 1  # Times the plain size, as is `crypt_size`.
    collarette: float = 1
    crypts: float = 1
    crypt_size: float = 1
    crypt_rarity: Range = (1.6, 2.1)  # In standard deviations of the noise that places them.
    furrows: float = 1
    pupillary_shade: float = 0.08  # The darkening inside the collarette.
    mottling: tuple[tuple[float, float], ...] = ()  # Each scale's size, in rings, and strength.
    smooth_periphery: float = 0  # From 0 to 1: how much the relief fades beyond the collarette.
    freckles: float = 0  # Negative for pale ones.
    ruff: float = 0  # The dark, beaded rim of the pupil.
    limbal_ring: float = 0.16

    @classmethod
    def draw(cls, random: Generator) -> Self:
        relief = _log_uniform(random, 0.6, 1.8)
        return cls(
            fibres=relief * _log_uniform(random, 0.3, 1.3),
            fibre_width=_log_uniform(random, 0.7, 2.2),
            collarette=random.uniform(0, 1.3),
            crypts=random.uniform(0.6, 1.9),
            crypt_size=_log_uniform(random, 0.6, 2),
            crypt_rarity=(0.9, 2.4),
            furrows=random.uniform(0, 2),
            pupillary_shade=random.uniform(-0.1, 0.22),
            mottling=tuple(
                (size, relief * strength * _log_uniform(random, 0.6, 1.5))
                for size, strength in ((1, 0.075), (3, 0.042), (9, 0.036))
            ),
            smooth_periphery=random.uniform(0, 0.85),
            freckles=random.uniform(-0.2, 0.4),
            ruff=random.uniform(0, 0.7),
            limbal_ring=random.uniform(0, 0.35),
        )


@dataclass(frozen=True)
class Lashes:
    density: float = 1  # Times the plain number, as `length` and `dip` are times the plain ones.
    length: float = 1
    dip: float = 1  # How far the upper lashes hang in front of the eye.
    width: int = 1  # In pixels.
    opacity: float = 0.85
    blur: float = 0  # A sigma in pixels: lashes stand in front of the plane of focus.

    @classmethod
    def draw(cls, random: Generator) -> Self:
        width = int(random.integers(1, 3))
        return cls(
            density=random.uniform(1, 4.4) / width**0.5,
            length=random.uniform(0.7, 1.4),
            dip=random.uniform(0.5, 1.6),
            width=width,
            opacity=random.uniform(0.75, 1),
            blur=_log_uniform(random, 0.4, 2),
        )


@dataclass(frozen=True)
class Traits:
    """One kind of eye. Greys are those that the plain rig shows, and ranges are drawn from."""

    stroma: Stroma = Stroma()
    lashes: Lashes = Lashes()
    iris_grey: Range = (80, 118)
    skin_grey: Range = (150, 185)
    sclera_over_skin: float = 18
    pupil_grey: float = 16
    dilation: Range = (0.25, 0.5)
    pupil_ripple: float = 0  # How far its edge strays from a circle, as a share of its radius.
    pupil_softness: float = 2  # The width of its edge, in pixels.
    limbus_softness: float = 9
    limbus_aspect: float = 1  # Width over height.
    upper_lid: Range = (0.68, 1.0)  # In iris radii above the iris's centre.
    lower_lid: Range = (0.62, 0.85)  # In iris radii below the eye's corners.
    lid_tilt: float = 0
    lid_shadow: float = 0.4
    skin_roughness: float = 1  # Times the plain strength of pores and blotches.
    sparkles: int = 0  # The number of highlights on the wet rims of the lids.

    @classmethod
    def draw(cls, random: Generator) -> Self:
        iris = random.uniform(70, 145)
        sclera = min(iris * random.uniform(1.4, 2.3), random.uniform(185, 220))
        skin = random.uniform(135, 215)
        dilation, lower_lid = random.uniform(0.25, 0.54), random.uniform(0.55, 0.9)
        return cls(
            stroma=Stroma.draw(random),
            lashes=Lashes.draw(random),
            iris_grey=(iris, iris),
            skin_grey=(skin, skin),
            sclera_over_skin=sclera - skin,
            pupil_grey=iris * random.uniform(0.05, 0.27),
            dilation=(dilation - 0.06, dilation + 0.06),
            pupil_ripple=random.uniform(0.003, 0.018),
            pupil_softness=_log_uniform(random, 1, 3.5),
            limbus_softness=_log_uniform(random, 5, 18),
            limbus_aspect=random.uniform(0.99, 1.06),
            upper_lid=(0.5, 1.02),
            lower_lid=(lower_lid - 0.08, lower_lid + 0.08),
            lid_tilt=random.normal(0, 0.07),
            lid_shadow=random.uniform(0, 0.5),
            skin_roughness=_log_uniform(random, 0.8, 4),
            sparkles=int(random.integers(0, 40)),
        )


@dataclass(frozen=True)
class Glint:
    """A reflection in the cornea. Lengths are pixels, from just below the pupil's centre."""

    x: float
    y: float
    radius: float = 4
    strength: float = 1  # The light that it adds, where 1 is white.
    softness: float = 2  # The width of its edge.


@dataclass(frozen=True)
class Rig:
    """A camera and its lamps, which stay the same through a person's session."""

    width: int = 640
    height: int = 480
    zoom: float = 1
    wander: float = 1  # Times the plain distance by which the eye strays from the frame's middle.
    glints: tuple[Glint, ...] = (Glint(-9, 0), Glint(9, 0))
    side_light: float = 0  # The change in brightness across the frame.
    top_light: float = 0  # And down it.
    vignetting: float = 0.95
    extra_blur: float = 0  # Added to the lens blur's sigma.
    gain: float = 1
    black_level: float = 0  # Below zero, the pupil and the lashes clip to black.
    noise: Range = (1.2, 2.2)
    sharpening: float = 0  # The amount of an unsharp mask.
    sharpening_sigma: float = 1

    @classmethod
    def draw(cls, random: Generator) -> Self:
        zoom, tight = random.uniform(0.85, 1.2), random.random() < 0.5
        height = 8 * round(zoom * random.uniform(29, 38)) if tight else cls.height
        black_level = random.uniform(-35, -15) if random.random() < 0.35 else random.uniform(-8, 16)
        noise = _log_uniform(random, 0.7, 2.4)
        return cls(
            width=round(height * 4 / 3),
            height=height,
            zoom=zoom,
            wander=0.4 if tight else 1,
            glints=(*_lamps(random), *_ghosts(random)),
            side_light=random.normal(0, 0.2),
            top_light=random.normal(0, 0.15),
            vignetting=random.uniform(0, 1),
            extra_blur=random.uniform(-0.3, 0.25),
            gain=random.uniform(0.8, 1.15) * (1 - black_level / 160),
            black_level=black_level,
            noise=(0.8 * noise, 1.2 * noise),
            sharpening=random.uniform(0.3, 2.4) if random.random() < 0.55 else 0,
            sharpening_sigma=random.uniform(0.7, 1.6),
        )


def _lamps(random: Generator) -> list[Glint]:
    """The reflections of no lamp, one, a pair, a cluster or a ring, in the pupil or beside it."""
    count = int(random.choice([0, 1, 2, 3, 4, 6, 8], p=[0.08, 0.32, 0.28, 0.06, 0.1, 0.06, 0.1]))
    radius = _log_uniform(random, 1.5, 8 if count <= 2 else 4.5)
    spread = radius + random.uniform(1 + count, 22) if count > 1 else 0
    centre = complex(*random.normal(0, 5 if random.random() < 0.75 else 22, 2))
    strength = _log_uniform(random, 0.9, 3) if random.random() < 0.8 else random.uniform(0.25, 0.9)
    softness = random.uniform(1, 1 + 0.6 * radius)
    angles = random.normal(0, 0.4) + np.linspace(0, 2 * np.pi, count, endpoint=False)
    places = centre + spread * np.exp(1j * angles)
    if count in (3, 4):
        places += random.normal(0, 3, count) + 1j * random.normal(0, 3, count)
    return [
        Glint(place.real, place.imag, radius * random.uniform(0.85, 1.15), strength, softness)
        for place in places.tolist()
    ]


def _ghosts(random: Generator) -> list[Glint]:
    """Faint reflections: specks from the eye's lens, and broad patches from the nose or room."""
    ghosts = []
    for _ in range(random.integers(4)):
        x, y = random.normal(0, 14, 2).tolist()
        ghosts.append(Glint(x, y, random.uniform(0.7, 2.5), _log_uniform(random, 0.06, 0.6)))
    for _ in range(random.integers(3)):
        x, y = random.normal(0, 45, 2).tolist()
        radius = random.uniform(6, 28)
        ghosts.append(Glint(x, y, radius, random.uniform(0.01, 0.07), 1.5 * radius))
    return ghosts


def _log_uniform(random: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())
