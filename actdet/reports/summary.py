"""The tables of `actdet summary`: how often and how long each label occurs, and what follows it."""

import itertools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from actdet.errors import UsageError
from actdet.reports.bouts import DIGITS, Bout, has_gap, observed, observed_bouts, unobserved
from actdet.support.text import counted, listed
from actdet.timeline import UNREADABLE, Lane, Span, Timeline, VideoTimeline, merged
from actdet.tracks import Track

log = logging.getLogger(__name__)

SHORTEST_BIN_S = 0.01  # the table's times are rounded to the millisecond
MAX_BINNED_ROWS = 5_000_000  # about 3 GB of memory


@dataclass(frozen=True)
class Summary:
    video: str
    label: str
    subject: str | None
    count: int  # of bouts. In a bin, of those that start in it
    total_s: float  # overlapping time counts once
    mean_s: float | None  # of the counted bouts, each with its whole length. Instants have none
    first_s: float | None  # from the start of the video
    observed_s: float | None = None  # coded and readable. None if the video's end is unknown
    rate_per_min: float | None = None
    share: float | None = None  # of the observed time
    bin_start_s: float | None = None
    bin_end_s: float | None = None
    start_clock: str | None = None  # of the bin or the video, in ISO 8601
    first_clock: str | None = None
    distance_px: float | None = None  # that an actor covers in `total_s`
    speed_px_s: float | None = None


@dataclass(frozen=True)
class Transition:
    video: str
    subject: str | None
    from_label: str
    to_label: str
    count: int
    share: float  # of the transitions from that label
    bin_start_s: float | None = None
    bin_end_s: float | None = None


@dataclass(frozen=True)
class Bins:
    """Time bins, numbered from the start of the video. Without a width, all time is in bin 0."""

    width: float | None

    def __post_init__(self) -> None:
        if self.width is not None and not SHORTEST_BIN_S <= self.width < math.inf:
            raise UsageError(f"--bin {self.width:g}: give seconds, {SHORTEST_BIN_S} or more.")

    def index(self, time: float) -> int:
        # Without the rounding, 0.3 would lie in the bin of 0.1 s that ends there.
        return math.floor(round(time / self.width, 9)) if self.width else 0

    def edges(self, index: int) -> Span | tuple[None, None]:
        if not self.width:
            return None, None
        return round(index * self.width, DIGITS), round((index + 1) * self.width, DIGITS)

    def split(
        self, spans: Iterable[Span], measure: Callable[[float, float], float] = lambda a, b: b - a
    ) -> dict[int, float]:
        """The seconds, or another measure, that the spans have in each bin that they reach."""
        if not (width := self.width):
            return {0: sum(itertools.starmap(measure, spans))}
        seconds: dict[int, float] = defaultdict(float)
        for start, end in spans:
            for index in range(self.index(start), math.ceil(round(end / width, 9))):
                seconds[index] += measure(max(start, index * width), min(end, (index + 1) * width))
        return seconds


def summarise(
    timeline: Timeline,
    labels: Sequence[str],
    subjects: Mapping[str, Sequence[str | None]],
    bins: Bins,
) -> list[Summary]:
    """The table of bouts. A label or subject with none has its row too, so that means are right."""
    spans = {name: observed(video) for name, video in timeline.videos.items()}
    open_ended = {name for name in spans if spans[name] and spans[name][-1][1] == math.inf}
    for name in open_ended:
        spans[name][-1] = _up_to_the_last_label(timeline.videos[name], spans[name][-1][0])
    if bins.width:
        lanes = {name: len(labels) * len(subjects[name]) for name in spans}
        _check_size(bins.width, timeline, spans, lanes)
    if open_ended:
        log.warning(
            "The length of %s is unknown, so observed time, rate and share are empty: %s. Say "
            "where the videos are with --videos, or give each a (coded) row with an end.",
            *(counted(len(open_ended), "video"), listed(open_ended, 3)),
        )
    rows = []
    for name, bouts in observed_bouts(timeline).items():
        video, watched = timeline.videos[name], bins.split(spans[name])
        tracks = {track.name: track for track in video.tracks}
        table = _VideoTable(
            name, video.started, bins, None if name in open_ended else watched, tracks
        )
        for label, subject in itertools.product(labels, subjects[name]):
            rows += table.rows(label, subject, bouts.get(Lane(subject, label), []), watched)
        if lost := merged(video.lost):
            rows += table.rows(UNREADABLE, None, [[span] for span in lost], bins.split(lost))
    return rows


def transitions(timeline: Timeline, bins: Bins) -> list[Transition]:
    """Pairs each bout with the subject's next, unless unobserved time could hide one between."""
    rows = []
    for name, lanes in observed_bouts(timeline).items():
        gaps = unobserved(timeline.videos[name])
        sequences: dict[str | None, list[tuple[float, float, str]]] = defaultdict(list)
        for (subject, label), bouts in lanes.items():
            sequences[subject] += [(bout[0][0], bout[-1][1], label) for bout in bouts]
        for subject in in_order(sequences):
            pairs = itertools.pairwise(sorted(sequences[subject]))
            steps = [
                (bins.index(start), before, after)
                for (_, end, before), (start, _, after) in pairs
                if not has_gap(gaps, end, start)
            ]
            leaving = Counter(step[:2] for step in steps)
            for (index, before, after), count in sorted(Counter(steps).items()):
                share = round(count / leaving[index, before], DIGITS)
                edges = bins.edges(index)
                rows.append(Transition(name, subject, before, after, count, share, *edges))
    return rows


def in_order(subjects: Iterable[str | None]) -> list[str | None]:
    return sorted(subjects, key=lambda subject: subject or "")


@dataclass(frozen=True)
class _VideoTable:
    name: str
    started: datetime | None
    bins: Bins
    observed_s: Mapping[int, float] | None  # in each bin
    tracks: Mapping[str, Track]

    def rows(
        self, label: str, subject: str | None, bouts: list[Bout], indices: Iterable[int]
    ) -> list[Summary]:
        """A row for each of the bins with these `indices`."""
        totals = self.bins.split(spans := merged(itertools.chain.from_iterable(bouts)))
        starting = defaultdict(list)
        for bout in bouts:
            starting[self.bins.index(bout[0][0])].append(bout)
        rows = {i: self._row(label, subject, i, starting[i], totals.get(i, 0)) for i in indices}
        if track := self.tracks.get(subject or ""):
            distances = self.bins.split(spans, track.distance)
            for index, row in rows.items():
                distance = distances.get(index, 0)
                speed = round(distance / totals[index], 2) if row.total_s else None
                rows[index] = replace(row, distance_px=round(distance, 1), speed_px_s=speed)
        return list(rows.values())

    def _row(
        self, label: str, subject: str | None, index: int, bouts: list[Bout], total: float
    ) -> Summary:
        lengths = [length for bout in bouts if (length := sum(b - a for a, b in bout))]
        mean = round(sum(lengths) / len(lengths), 3) if lengths else None
        first = bouts[0][0][0] if bouts else None
        rate = share = None
        seconds = None if self.observed_s is None else self.observed_s.get(index, 0)
        # Unreadable time is no part of the observed time, so it has no share of it.
        if seconds and label != UNREADABLE:
            rate, share = round(60 * len(bouts) / seconds, DIGITS), round(total / seconds, DIGITS)
        start, end = self.bins.edges(index)
        return Summary(
            *(self.name, label, subject, len(bouts), round(total, 3), mean, first),
            *(seconds and round(seconds, 3), rate, share, start, end),
            *(self._clock(start or 0), self._clock(first)),
        )

    def _clock(self, seconds: float | None) -> str | None:
        if self.started is None or seconds is None:
            return None
        try:
            moment = self.started + timedelta(seconds=round(seconds, 3))
        except OverflowError:  # a label in the wrong unit can lie past the year 9999
            return None
        return moment.isoformat(timespec="milliseconds")


def _up_to_the_last_label(video: VideoTimeline, start: float) -> Span:
    """Stands in for a span without a known end. It includes that instant, where a bout may lie."""
    last = max([start, *(s.end + 0.001 * s.is_instant for s in video.segments)])
    return start, max(last, start + 0.001)


def _check_size(
    width: float, timeline: Timeline, spans: Mapping[str, list[Span]], lanes: Mapping[str, int]
) -> None:
    def bins_in(stretches: list[Span]) -> float:
        return sum((end - start) / width for start, end in stretches)

    videos = timeline.videos.items()
    rows = sum(max(lanes[name], 1) * bins_in(spans[name]) + bins_in(v.lost) for name, v in videos)
    if rows > MAX_BINNED_ROWS:
        raise UsageError(
            f"--bin {width:g}: gives about {rows:,.0f} rows, which is over the limit of "
            f"{MAX_BINNED_ROWS:,}. Choose longer bins, or fewer videos."
        )
