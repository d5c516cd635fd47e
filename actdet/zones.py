"""Zones: named parts of the picture, in which `track` times each actor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from actdet.errors import UsageError
from actdet.support.arrays import Flags, Floats
from actdet.support.text import tidy

PRESENT, MOVING, MAY_BE_SWAPPED = OWN_LABELS = "present", "moving", "may be swapped"
MAX_NUMBERS, MAX_COORDINATE = 2000, 1e6


@dataclass(frozen=True)
class Zone:
    name: str
    numbers: tuple[float, ...]  # three for a circle, four for a rectangle, or a polygon's corners

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, rest = (tidy(part) for part in text.rpartition("="))
        try:
            numbers = tuple(map(float, rest.split(",")))
        except ValueError:
            numbers = ()
        is_shape = len(numbers) in (3, *range(4, MAX_NUMBERS, 2))
        if not (name and is_shape and all(abs(x) < MAX_COORDINATE for x in numbers)):
            raise UsageError(
                f"--zone {text}: write NAME=X,Y,R for a circle, NAME=X,Y,W,H for a rectangle, or "
                "NAME=X1,Y1,X2,Y2,X3,Y3... for a polygon, in pixels. `actdet info VIDEO -o "
                "frame.png` shows the numbers."
            )
        if name.casefold() in OWN_LABELS or name.startswith("("):
            raise UsageError(f"--zone {text}: actdet has a label of its own like that. Rename it.")
        zone = cls(name, numbers)
        if min(numbers[2:]) <= 0 if len(numbers) < 5 else not np.ptp(zone.outline, axis=0).all():
            raise UsageError(f"--zone {text}: has no area.")
        return zone

    def __str__(self) -> str:
        return f"{self.name}={','.join(f'{x:g}' for x in self.numbers)}"

    @property
    def outline(self) -> Floats:
        """Its corners. A circle gets so many that it is off by under a ten-thousandth."""
        x, y, *rest = self.numbers
        if len(rest) == 1:
            angles = np.radians(np.arange(360))
            return np.column_stack([x + rest[0] * np.cos(angles), y + rest[0] * np.sin(angles)])
        if len(rest) == 2:
            return [x, y] + np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * rest
        return np.reshape(self.numbers, (-1, 2))

    def holds(self, points: Floats) -> Flags:
        """By the even-odd rule. Of two zones that share an edge, only one has a point on it."""
        (x, y), inside = points.T, np.zeros(len(points), bool)
        for (x1, y1), (x2, y2) in zip(self.outline, np.roll(self.outline, 1, axis=0), strict=True):
            if y1 != y2:
                inside ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
        return inside


def parse_zones(texts: str | Sequence[str]) -> list[Zone]:
    return [Zone.parse(text) for text in ([texts] if isinstance(texts, str) else texts)]
