"""Turns changing guesses about the latest video into one start and one end for each segment."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, Self

from actdet.detectors.prediction import MIN_SCORE
from actdet.timeline import Lane, Segment


class Change(NamedTuple):
    kind: Literal["start", "end"]
    segment: Segment
    counts: bool = True  # not if it has ended under the threshold


@dataclass(frozen=True)
class Event:
    """The start or the end of a segment. Only an end has the final times and the final score."""

    event: Literal["start", "end"]
    label: str
    subject: str | None
    start_s: float
    end_s: float | None
    score: float | None
    clock: datetime  # at which the segment starts or ends

    @classmethod
    def of(cls, change: Change, started: datetime) -> Self:
        kind, s, _ = change
        start, end = round(s.start, 3), round(s.end, 3) if kind == "end" else None
        clock = started + timedelta(seconds=start if end is None else end)
        return cls(kind, s.label, s.subject, start, end, s.score, clock.astimezone())

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"clock": self.clock.isoformat(timespec="milliseconds")}


class OpenSegments:
    """Each lane has at most one open segment, and no two of its segments overlap.

    A segment starts once it reaches `threshold`, and ends once `look_ahead` seconds have followed
    it. If it is no longer found by then, its score is 0.
    """

    def __init__(self, threshold: float, look_ahead: float) -> None:
        self._threshold, self._look_ahead = threshold, look_ahead
        self._open: dict[Lane, Segment] = {}
        self._ended: dict[Lane, float] = {}  # when the last segment that counted did

    def update(self, found: Iterable[Segment], since: float, now: float) -> Iterator[Change]:
        """Takes all that is found from `since` to `now`, also under the threshold."""
        self._ended = {lane: end for lane, end in self._ended.items() if end > since}
        self._open = {lane: replace(s, score=s.score and 0.0) for lane, s in self._open.items()}
        for segment in self._new_among(found):
            earlier = self._open.get(lane := segment.lane)
            if earlier and _overlap(earlier, segment):
                if since and earlier.start < since + self._look_ahead:  # which is out of sight
                    segment = replace(
                        segment,
                        start=min(earlier.start, segment.start),
                        start_interval=earlier.start_interval,
                    )
                self._open[lane] = segment
            elif segment.rank >= self._threshold and not (
                earlier and earlier.start > segment.start
            ):
                if earlier:
                    yield self._end(lane)
                self._open[lane] = segment
                yield Change("start", segment)
        for lane in [lane for lane, s in self._open.items() if s.end <= now - self._look_ahead]:
            yield self._end(lane)

    def finish(self) -> Iterator[Change]:
        return map(self._end, list(self._open))

    def _end(self, lane: Lane) -> Change:
        segment = self._open.pop(lane)
        if counts := segment.rank >= max(self._threshold, MIN_SCORE):
            self._ended[lane] = segment.widened().end
        return Change("end", segment, counts)

    def _new_among(self, found: Iterable[Segment]) -> list[Segment]:
        """In order of time, the best that overlap neither each other nor those that have ended."""
        kept: dict[Lane, list[Segment]] = defaultdict(list)
        for segment in sorted(found, key=lambda s: -s.rank):
            if not any(_overlap(segment, better) for better in kept[segment.lane]):
                kept[segment.lane].append(segment)
        new = []
        for segment in (s for segments in kept.values() for s in segments):
            ended = self._ended.get(segment.lane, 0)
            if segment.start >= ended:
                new.append(segment)
            elif segment.end - ended > min(ended - segment.start, self._look_ahead):
                new.append(replace(segment, start=ended, start_interval=None))
        return sorted(new, key=lambda s: s.start)


def _overlap(a: Segment, b: Segment) -> bool:
    a, b = a.widened(), b.widened()
    return a.start < b.end and b.start < a.end
