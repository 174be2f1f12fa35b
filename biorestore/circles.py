"""The pupil and limbus circles of an iris."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Circle:
    """A circle in pixels, with the origin at the centre of the top left pixel."""

    x: float
    y: float
    radius: float

    def scaled(self, factor: float) -> Self:
        """The same circle in the image resized by `factor`."""
        return type(self)(
            (self.x + 0.5) * factor - 0.5, (self.y + 0.5) * factor - 0.5, self.radius * factor
        )

    def moved(self, dx: float, dy: float) -> Self:
        return type(self)(self.x + dx, self.y + dy, self.radius)

    def points(self, angles: NDArray[np.floating]) -> NDArray[np.float64]:
        """The x and y, as (2, angles), at angles that run clockwise from three o'clock."""
        x, y = self.x + self.radius * np.cos(angles), self.y + self.radius * np.sin(angles)
        return np.array([x, y], np.float64)

    def distances(self, shape: tuple[int, ...]) -> NDArray[np.float64]:
        """How far each pixel of an image lies from the centre."""
        dx, dy = np.arange(shape[1]) - self.x, np.arange(shape[0])[:, None] - self.y
        return np.sqrt(dx**2 + dy**2)


@dataclass(frozen=True)
class Iris:
    """A segmented iris: its inner boundary, the pupil, and its outer one, the limbus."""

    pupil: Circle
    limbus: Circle

    def scaled(self, factor: float) -> Self:
        return type(self)(self.pupil.scaled(factor), self.limbus.scaled(factor))

    def moved(self, dx: float, dy: float) -> Self:
        return type(self)(self.pupil.moved(dx, dy), self.limbus.moved(dx, dy))

    @classmethod
    def from_numbers(cls, numbers: Mapping[str, float]) -> Self:
        """The inverse of `as_numbers`."""
        parts = ("x", "y", "radius")
        return cls(
            *(Circle(*(numbers[f"{name}_{p}"] for p in parts)) for name in ("pupil", "iris"))
        )

    def as_numbers(self) -> dict[str, float]:
        """The `geometry` that manifests and ledgers store, where the limbus is named `iris`."""
        circles = {"pupil": self.pupil, "iris": self.limbus}
        return {
            f"{name}_{part}": float(value)
            for name, circle in circles.items()
            for part, value in vars(circle).items()
        }
