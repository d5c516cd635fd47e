"""Follows the actors of live video, and names each as soon as it is seen to be one."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import av
import numpy as np

from actdet.timeline import Region
from actdet.tracking import identities
from actdet.tracking.camera import PIXELS, TrackedView
from actdet.tracking.following import actor_name
from actdet.tracking.tracklets import Tracklet
from actdet.tracks import RATE, Track
from actdet.video.clock import ticks_before
from actdet.video.picture import Renderer, of_area

MEMORY = 70 * RATE  # ticks. Older boxes are forgotten
LOST = 10.0  # the highest cost of being one of a given number of actors who is out of sight


@dataclass(eq=False)
class _Actor:
    name: str
    tracklets: list[Tracklet] = field(default_factory=list)


class LiveActors:
    """Those of one view. With a `count`, a newcomer is whichever of them it fits best."""

    def __init__(
        self, first: av.VideoFrame, pixel_aspect: float, view: Region | None, count: int | None
    ) -> None:
        area = min(PIXELS, math.prod(view.box[2:])) if view else PIXELS
        self._render = Renderer(first, pixel_aspect, partial(of_area, pixels=area), view)
        self.box = view.box if view else (0, 0, *self._render.shown_size)
        self._tracked = TrackedView([self._render(first, pixel_aspect, 0).pixels], is_live=True)
        self._names = (actor_name(view, number, count) for number in itertools.count(1))
        self._count, self._actors = count, list[_Actor]()
        self.actors: list[Region] = []  # as in `Followed`, with their recent tracks

    def see(self, frame: av.VideoFrame, pixel_aspect: float, end: float) -> bool:
        """Takes each frame with its end. Returns whether `actors` has moved on."""
        tracker = self._tracked.tracker
        if (ticks := ticks_before(end, RATE) - tracker.tick) <= 0:
            return False
        picture = self._render(frame, pixel_aspect, end)
        for _ in range(ticks):
            self._tracked.see(picture)
        tracker.ended.clear()
        for actor in self._actors:
            actor.tracklets = [x for x in actor.tracklets if x.seen_until > tracker.tick - MEMORY]
        self._actors = [actor for actor in self._actors if actor.tracklets or self._count]
        named = {tracklet for actor in self._actors for tracklet in actor.tracklets}
        for tracklet in sorted(tracker.current, key=lambda x: x.centre[1]):
            tracklet.forget(tracker.tick - MEMORY)
            if tracklet not in named and tracklet.has_travelled and not tracklet.may_be_a_clock:
                self._name(tracklet)
        self.actors = list(self._regions())
        return True

    def _name(self, new: Tracklet) -> None:
        if any(
            new.area < identities.SMALLEST * x.area for a in self._actors for x in a.tracklets[-1:]
        ):
            return
        costs = [self._cost(new, actor) for actor in self._actors]
        is_room = len(costs) < self._count if self._count else identities.is_visit(new)
        if min(costs, default=math.inf) < (LOST if is_room else math.inf):
            self._actors[np.argmin(costs)].tracklets.append(new)
        elif is_room:
            self._actors.append(_Actor(next(self._names), [new]))

    def _cost(self, new: Tracklet, actor: _Actor) -> float:
        """How long two tracklets will overlap is not known yet, so one in sight is never joined."""
        if any(x in self._tracked.tracker.current and not x.unseen for x in actor.tracklets):
            return math.inf
        cost = math.inf
        if actor.tracklets:
            cost = identities.cost_of_joining(new, actor.tracklets, is_visit=not self._count)
        return min(cost, LOST) if self._count else cost

    def _regions(self) -> Iterator[Region]:
        scale = np.divide(self.box[2:], size := self._tracked.size)
        for actor in (actor for actor in self._actors if actor.tracklets):
            first, rows = identities.joined(actor.tracklets, size, None)
            centres, sizes = rows[:, :2] * scale + self.box[:2], rows[:, 2:4] * scale
            track = Track.of(actor.name, first, np.hstack([centres - sizes / 2, sizes]))
            yield Region(actor.name, self.box, (track,), "live")
