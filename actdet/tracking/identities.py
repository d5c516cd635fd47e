"""Joins tracklets into actors: a given number of them, or one for each visit."""

from collections.abc import Sequence

import numpy as np

from actdet.support.arrays import Floats
from actdet.tracking.tracklets import Tracklet
from actdet.tracks import RATE, runs_of

SMALLEST = 0.2  # of the main actor's area. A smaller thing that moves is a ball or a reflection
BRIEFEST, LEAST_PATH = RATE, 1.5  # of a visit: in ticks, and in the actor's lengths
LONGEST_GAP = 2 * RATE  # in a visit
OVERLAP = RATE // 2  # ticks that two tracklets of one actor may share
NEAR_THE_EDGE = 0.25  # of its width or height, plus a quick step. An actor lost there has left


def actors_of(
    tracklets: Sequence[Tracklet], count: int | None, size: tuple[int, int], ticks: int
) -> list[tuple[int, Floats]]:
    """Each actor's first tick and rows, as in `Tracklet.rows`, in the order of their numbers."""
    ranked = sorted(tracklets, key=lambda x: -x.motion * min(x.travel, 1))
    actors: list[list[Tracklet]] = []
    for tracklet in ranked:
        costs = [cost_of_joining(tracklet, actor, is_visit=not count) for actor in actors]
        is_large = tracklet.area >= SMALLEST * ranked[0].area
        if min(costs, default=np.inf) < np.inf and is_large and tracklet.has_travelled:
            actors[np.argmin(costs)].append(tracklet)
        elif len(actors) < count if count else is_large and is_visit(tracklet):
            actors.append([tracklet])
    each = [joined(actor, size, ticks if count else None) for actor in actors]
    kept = [(first, rows) for first, rows in each if count or len(rows) >= BRIEFEST]
    _keep_shared_doubts(kept, ticks)
    # Those who appear within the same second are numbered from the top.
    kept.sort(key=lambda actor: actor[0])
    appeared, order = -np.inf, []
    for first, rows in kept:
        appeared = appeared if first < appeared + RATE else first
        order.append((appeared, np.nanmedian(rows[:RATE, 1])))
    return [kept[index] for index in sorted(range(len(kept)), key=order.__getitem__)]


def _keep_shared_doubts(actors: list[tuple[int, Floats]], ticks: int) -> None:
    """An identity is in doubt only while another is too, and at the tick after that."""
    doubts = np.zeros(ticks + 1, int)
    for first, rows in actors:
        doubts[first : first + len(rows)] += rows[:, 4] != 0
    for first, rows in actors:
        is_shared = (rows[:, 4] != 0) & (doubts[first : first + len(rows)] > 1)
        rows[:, 4] = (is_shared | np.append(False, is_shared[:-1])) & np.isfinite(rows[:, 0])


def is_visit(tracklet: Tracklet) -> bool:
    return tracklet.has_travelled and tracklet.motion > LEAST_PATH * tracklet.area


def cost_of_joining(new: Tracklet, actor: list[Tracklet], is_visit: bool) -> float:
    gaps = [max(new.first - x.seen_until, x.first - new.seen_until) for x in actor]
    if (gap := min(gaps)) < -OVERLAP or (is_visit and gap > LONGEST_GAP):
        return np.inf
    earlier, later = sorted([new, near := actor[np.argmin(gaps)]], key=lambda x: x.first)
    distance = np.hypot(*(earlier.blob.centre - later.rows[0, :2])) / max(new.length, near.length)
    cost = distance / max(gap / RATE, 1) + actor[0].unlikeness(new.area, new.colour)
    return np.inf if is_visit and distance > 1 else float(cost)


def joined(actor: list[Tracklet], size: tuple[int, int], ticks: int | None) -> tuple[int, Floats]:
    """With the video's `ticks`, the actor is known to be there, unless it was lost at an edge."""
    first = 0 if ticks else min(x.first for x in actor)
    rows = np.full(((ticks or max(x.stop for x in actor)) - first, 5), np.nan)
    for tracklet in reversed(actor):
        part, own = rows[tracklet.first - first : tracklet.stop - first], tracklet.rows
        np.copyto(part, own, where=np.isfinite(own))
    seen = rows[np.isfinite(rows[:, 0])]
    steps = np.abs(np.diff(seen[:, :2], axis=0, prepend=seen[:1, :2]))
    reach = NEAR_THE_EDGE * np.median(seen[:, 2:4], axis=0) + np.quantile(steps, 0.9, axis=0) + 2
    for start, stop in runs_of(np.isnan(rows[:, 0])):
        ends = rows[[start - 1] * (start > 0) + [stop] * (stop < len(rows))]
        margins = np.minimum(ends[:, :2], size - ends[:, :2])
        is_inside = (margins > reach).all()
        if (len(ends) == 2 and stop - start <= RATE) or (is_inside and (ticks or len(ends) == 2)):
            rows[start:stop] = np.linspace(ends[0], ends[-1], stop - start + 2)[1:-1]
            rows[start:stop, 4] = 1
    present = np.flatnonzero(np.isfinite(rows[:, 0]))
    return first + int(present[0]), rows[present[0] : present[-1] + 1]
