"""Links each picture's blobs into tracklets, each of which follows one thing while it is seen."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from actdet.features.burnt_in import BAND
from actdet.support.arrays import Floats, Pixels
from actdet.tracking.foreground import Background, Blob
from actdet.tracks import RATE

REACH = 0.6  # of a thing's length: how far from where it is expected its blob may be
LEAST_SHARE = 0.12  # of its usual area. A smaller blob is something else
UNSEEN, ESTABLISHED, SETTLED = RATE, RATE, 5 * RATE  # ticks
# What never travels is a clock, a sign or a thing put down. If an actor is known to be there, it is
# enough that it stirs.
TRAVEL, STIRRED = 0.7, 0.25
CLOCK_WIDTH = 0.25  # of the picture
LEFT_BEHIND = 0.35  # of its usual area. If no more than this lies quite still, the actor has gone
DAMPING = 0.85  # of the velocity, in each tick in which it is not measured


class Tracklet:
    def __init__(self, blob: Blob, tick: int) -> None:
        self.first, self.blob = tick, blob
        self.centre, self.velocity = blob.centre, np.zeros(2)
        # What it usually looks like when it is alone.
        self.area, self.length, self.colour = float(blob.area), blob.size.max(), blob.colour
        self.alone = self.unseen = 0  # ticks
        self.is_alone = True  # now: it is seen, and touches no other
        self.motion = 0.0  # area times distance, which tells an actor from a flicker
        self.travel = 0.0  # how far it has got from where it appeared, in its widths or heights
        self._origin, self._rest, self.rest_since = blob.centre, blob.centre, tick
        self._rows = bytearray()

    @property
    def rows(self) -> Floats:
        """For each tick: the centre, the size, and whether it touched another. NaN if unseen."""
        return np.frombuffer(bytes(self._rows), np.float32).reshape(-1, 5)

    @property
    def has_travelled(self) -> bool:
        return self.travel > TRAVEL

    @property
    def may_be_a_clock(self) -> bool:
        """Whether it has stayed where cameras put their clocks, whose digits seem to move."""
        x, y = (self.rows[:, :2] / self.blob.limits).T
        is_at_the_edge = np.nanmin(np.abs(y - 0.5)) > 0.5 - BAND
        return bool(is_at_the_edge and np.nanmax(x) - np.nanmin(x) < CLOCK_WIDTH)

    @property
    def stop(self) -> int:
        return self.first + len(self._rows) // 20

    @property
    def seen_until(self) -> int:
        return self.stop - self.unseen

    def forget(self, before: int) -> None:
        """Drops the rows before this tick, which live video cannot keep."""
        del self._rows[: 20 * max(before - self.first, 0)]
        self.first = max(before, self.first)

    def costs(self, blobs: Sequence[Blob]) -> list[float]:
        """Of taking each blob. That of one which is out of reach is infinite."""
        (x, y), costs = (self.centre + self.velocity).tolist(), []
        reach = (
            (REACH if self.is_alone else 2 * REACH) * self.length + math.hypot(*self.velocity) + 2
        )
        for blob in blobs:
            (across, down), (width, height) = blob.centre.tolist(), blob.size.tolist()
            gap = math.hypot(
                max(abs(across - x) - width / 2, 0), max(abs(down - y) - height / 2, 0)
            )
            is_near = gap <= reach and blob.area >= LEAST_SHARE * self.area
            distance = math.hypot(across - x, down - y) / self.length
            costs.append(distance + self.unlikeness(blob.area, blob.colour) if is_near else np.inf)
        return costs

    def unlikeness(self, area: float, colour: Floats) -> float:
        return float(0.7 * abs(np.log(area / self.area)) + np.abs(colour - self.colour).max())

    def follow(self, blob: Blob) -> None:
        step = blob.centre - self.centre
        is_jump = (np.abs(step) > 0.3 * blob.size + 3 * np.abs(self.velocity)).any()
        if self.alone and not self.unseen:
            self.velocity = (self.velocity + 2 * step) / 3
            self.motion += min(blob.moves.sum(), blob.area * np.hypot(*step) / self.length)
        self.centre, self.alone = blob.centre, self.alone + 1
        share = max(1 / self.alone, 0.03) * (blob.moves.mean() > 0.05)
        self.area += share * (blob.area - self.area)
        self.length += share * (blob.size.max() - self.length)
        self.colour = self.colour + share * (blob.colour - self.colour)
        # A blob that only grows keeps one of its sides in place, and a clock's digits jump.
        if self.alone == 1 or is_jump:
            self._origin = blob.sides
        shifts = np.fmin.reduce(np.abs(blob.sides - self._origin))
        self.travel = max(self.travel, np.nan_to_num(shifts / blob.size).max())
        if np.hypot(*(blob.centre - self._rest)) > 0.1 * self.length:
            self._rest, self.rest_since = blob.centre, self.stop
        self._record(blob, is_touching=False)

    def share(self, blob: Blob, part: Blob, trust: float) -> None:
        """Its part of a common blob is a guess, the more so the more they hide each other."""
        expected = self.centre + self.velocity
        self.centre = expected + trust * (part.centre - expected)
        if blob.distance_to(expected) > 0.1 * self.length + 1:
            self.centre, self.velocity = (self.centre + part.centre) / 2, self.velocity / 2
        self.velocity = self.velocity + trust / 2 * (part.centre - expected)
        self._record(part, is_touching=True)

    def miss(self) -> None:
        self.centre, self.velocity = self.centre + self.velocity, self.velocity * DAMPING
        self.unseen, self.is_alone = self.unseen + 1, False
        self._rows += np.full(5, np.nan, np.float32).tobytes()

    def repeat(self) -> None:
        self.velocity = np.zeros(2)
        self.unseen += bool(self.unseen)
        self._rows += self._rows[-20:]

    def _record(self, blob: Blob, is_touching: bool) -> None:
        self.blob, self.unseen, self.is_alone = blob, 0, not is_touching
        self._rows += np.array([*self.centre, *blob.size, is_touching], np.float32).tobytes()


class Tracker:
    def __init__(self, background: Background) -> None:
        self.background = background
        self.current: list[Tracklet] = []
        self.ended: list[Tracklet] = []
        self.tick = self.ticks_of_other_scenes = 0
        self.is_at_rest = False

    def see(self, pixels: Pixels | None) -> None:
        """Takes each tick's picture in turn, or None if it has not changed."""
        if pixels is None:
            for tracklet in self.current:
                tracklet.repeat()
        else:
            blobs = self.background.blobs(pixels)
            self.ticks_of_other_scenes += blobs is None
            self.is_at_rest = blobs is not None and not any(x.moves.any() for x in blobs)
            self._link(blobs or [])
        self.tick += 1
        for tracklet in list(self.current):
            # What is there from the start may be an actor who has yet to move.
            has_settled = tracklet.first and self.tick - tracklet.rest_since > SETTLED
            is_left = (
                tracklet.blob.area < LEFT_BEHIND * tracklet.area
                and self.tick - tracklet.rest_since > RATE
            )
            if tracklet.unseen > (UNSEEN if tracklet.alone > 2 else 0):
                self._end(tracklet)
            elif tracklet.is_alone and (is_left or (has_settled and not tracklet.has_travelled)):
                self.background.absorb(tracklet.blob)
                self._end(tracklet)

    @property
    def actors_now(self) -> int:
        return sum(x.has_travelled and x.alone > ESTABLISHED for x in self.current)

    def finish(self) -> list[Tracklet]:
        for tracklet in list(self.current):
            self._end(tracklet)
        return self.ended

    def _end(self, tracklet: Tracklet) -> None:
        self.current.remove(tracklet)
        has_stirred = min(tracklet.travel, tracklet.motion / tracklet.area) > STIRRED
        if has_stirred and not tracklet.may_be_a_clock:
            self.ended.append(tracklet)

    def _link(self, blobs: list[Blob]) -> None:
        current = list(self.current)
        costs = np.array([x.costs(blobs) for x in current])
        costs = costs.reshape(len(current), len(blobs))
        # An actor comes before what has never moved, and a near blob before any blob at all.
        gains = np.array([3 + x.has_travelled for x in current]).reshape(-1, 1) - costs
        pairs = zip(*linear_sum_assignment(gains.clip(0), maximize=True), strict=True)
        taken = {row: column for row, column in pairs if gains[row, column] > 0}
        takers = defaultdict(list)
        for row, tracklet in enumerate(current):
            if row in taken:
                takers[taken[row]].append(tracklet)
            elif np.isfinite(costs[row]).any() and _touches(tracklet, blobs[costs[row].argmin()]):
                takers[costs[row].argmin()].append(tracklet)
            else:
                tracklet.miss()
        for column, blob in enumerate(blobs):
            if not takers[column]:
                self.current.append(new := Tracklet(blob, self.tick))
                takers[column].append(new)
            self._divide(blob, takers[column])

    def _divide(self, blob: Blob, takers: list[Tracklet]) -> None:
        """Several things in one blob each get its nearest pixels. A mere fragment is dropped."""
        main = max(takers, key=lambda x: x.motion)
        for other in [x for x in takers if x is not main]:
            if other.alone < ESTABLISHED or other.area < 2 * LEAST_SHARE * main.area:
                takers.remove(other)
                self._end(other)
        if len(takers) == 1:
            main.follow(blob)
            return
        centres = np.array([x.centre + x.velocity for x in takers])
        colours = np.array([x.colour for x in takers])
        apart = np.square(blob.points[:, None] - centres).sum(axis=2) / main.length**2
        unlike = np.square(blob.colours[:, None] - colours).mean(axis=2)
        nearest = (apart + 0.3 * unlike).argmin(axis=1)
        trust = 0.5 * min(blob.area / sum(x.area for x in takers), 1) ** 8
        for index, tracklet in enumerate(takers):
            tracklet.share(blob, blob.only(nearest == index) if index in nearest else blob, trust)


def _touches(tracklet: Tracklet, blob: Blob) -> bool:
    distance = blob.distance_to(tracklet.centre + tracklet.velocity)
    return not tracklet.unseen and distance < 0.3 * tracklet.length + 1
