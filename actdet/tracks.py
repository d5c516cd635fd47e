"""A track says where one actor is: a box for each tick, in pixels as a player shows them."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from actdet.support.arrays import Flags, Floats
from actdet.support.text import tidy

RATE = 10  # ticks a second. A box is that of its tick's middle
SMOOTHING = np.array([1, 4, 6, 4, 1]) / 16  # over ticks, so that jitter does not add to a distance
# A detector sees a square of this many times the actor's length. It moves only once the actor is
# off its centre by a share of its side, so the picture of one who rests is still.
SQUARE, SLACK = 1.7, 0.04


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    name: str
    first: int  # the tick of the first box
    boxes: Floats  # ticks × (left, top, width, height), with NaN while the actor is absent

    @classmethod
    def of(cls, name: str, first: int, boxes: Floats) -> Self:
        """Rounds as files do, and drops the ticks before and after the actor's presence."""
        present = np.flatnonzero(np.isfinite(boxes).all(axis=1))
        start, stop = (int(present[0]), present[-1] + 1) if len(present) else (0, 0)
        return cls(name, first + start, np.round(boxes[start:stop].astype(float), 1))

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Self:
        boxes = np.array([box or [np.nan] * 4 for box in entry["boxes"]], float).reshape(-1, 4)
        if not 0 <= (first := round(entry["start_s"] * RATE)) < 2**31 or np.isinf(boxes).any():
            raise ValueError("a track is out of range")
        if not len((track := cls.of(tidy(entry["name"]), first, boxes)).boxes):
            raise ValueError("a track has no box")
        return track

    def as_json(self) -> dict[str, Any]:
        rows = zip(self.boxes.tolist(), self.is_present, strict=True)
        boxes = [box if is_present else None for box, is_present in rows]
        return {"name": self.name, "start_s": self.first / RATE, "rate": RATE, "boxes": boxes}

    def __repr__(self) -> str:
        return f"<Track of {self.name}: {self.digest}>"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        content = np.append(np.nan_to_num(self.boxes) + 0.0, self.first)
        return hashlib.sha256(content.tobytes()).hexdigest()[:16]

    @cached_property
    def is_present(self) -> Flags:
        return np.isfinite(self.boxes[:, 0])

    @cached_property
    def edges(self) -> Floats:
        """Those of its ticks, in seconds."""
        return (self.first + np.arange(len(self.boxes) + 1)) / RATE

    @property
    def span(self) -> tuple[float, float]:
        return float(self.edges[0]), float(self.edges[-1])

    @cached_property
    def times(self) -> Floats:
        return self.edges[:-1] + 0.5 / RATE

    @cached_property
    def centres(self) -> Floats:
        return self.boxes[:, :2] + self.boxes[:, 2:] / 2

    @cached_property
    def length(self) -> float:
        """The usual longer side of its box."""
        return float(np.median(self.boxes[self.is_present, 2:].max(axis=1)))

    @cached_property
    def velocities(self) -> Floats:
        """In pixels a second, from the smoothed centres. They are 0 while it is absent."""
        velocities = np.zeros_like(self.centres)
        for first, stop in runs_of(self.is_present):
            if stop - first > 1:
                steps = np.gradient(self.centres[first:stop], axis=0) * RATE
                velocities[first:stop] = _smoothed(steps)
        return velocities

    @cached_property
    def speeds(self) -> Floats:
        return np.hypot(*self.velocities.T)

    def distance(self, start: float, end: float) -> float:
        return float(np.diff(np.interp([start, end], self.edges, self._travelled))[0])

    @cached_property
    def _travelled(self) -> Floats:
        return np.append(0, self.speeds.cumsum() / RATE)

    def box_at(self, time: float) -> Floats | None:
        if not self.span[0] <= time < self.span[1]:
            return None
        tick = min(int(time * RATE) - self.first, len(self.boxes) - 1)
        between = self._at(self.boxes, time)
        box = between if np.isfinite(between).all() else self.boxes[tick]
        return box if self.is_present[tick] else None

    @cached_property
    def square_side(self) -> float:
        return SQUARE * float(np.quantile(self.boxes[self.is_present, 2:].max(axis=1), 0.75))

    def square_centre_at(self, time: float) -> Floats:
        """While the actor is absent, the square stays where it was."""
        return self._at(self._square_centres, time)

    @cached_property
    def _square_centres(self) -> Floats:
        centres, slack = self.centres.copy(), SLACK * self.square_side
        for tick in range(1, len(centres)):
            offset = centres[tick] - centres[tick - 1] if self.is_present[tick] else np.zeros(2)
            centres[tick] = centres[tick - 1] + offset - offset.clip(-slack, slack)
        return _smoothed(centres)

    def _at(self, rows: Floats, time: float) -> Floats:
        before, share = divmod(min(max(time * RATE - self.first - 0.5, 0), len(rows) - 1), 1)
        row = rows[int(before)]
        return row + share * (rows[int(before) + 1] - row) if share else row


def runs_of(flags: Flags) -> list[list[int]]:
    """The first index and the stop of each run of true values."""
    return np.flatnonzero(np.diff(np.pad(flags, 1))).reshape(-1, 2).tolist()


def _smoothed(rows: Floats) -> Floats:
    padded = np.pad(rows, [(2, 2), (0, 0)], "edge")
    return np.column_stack([np.convolve(column, SMOOTHING, "valid") for column in padded.T])
