"""The count and duration of bouts, for each video, label and subject."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass

from actdet.support.text import counted
from actdet.timeline import UNREADABLE, Segment, Span, Timeline, merged, without

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    video: str
    label: str
    subject: str | None
    count: int  # of bouts
    total_s: float  # overlapping time counts once
    mean_s: float | None
    first_s: float | None  # from the start of the video


def summarise(timeline: Timeline, point_width: float) -> list[Summary]:
    """A label that a video lacks gets a row of zeros, so that means over videos are right."""
    labels, rows = sorted(timeline.labels), []
    joined = unobserved = 0
    for name, video in timeline.videos.items():
        grouped: dict[str, dict[str | None, list[Segment]]] = defaultdict(lambda: defaultdict(list))
        for segment in video.segments:
            grouped[segment.label][segment.subject].append(segment)
        gaps = without([(-math.inf, math.inf)], video.observed)
        for label in labels:
            for subject, segments in grouped.get(label, {None: []}).items():
                bouts = _bouts(segments, point_width)
                observed = [parts for bout in bouts if (parts := _outside(gaps, bout))]
                joined += len(segments) - len(bouts)
                unobserved += len(bouts) - len(observed)
                rows.append(_row(name, label, subject, observed))
        if video.lost:
            rows.append(_row(name, UNREADABLE, None, [[span] for span in merged(video.lost)]))
    if joined:
        log.info("Joined %s to an overlapping one of the same bout.", counted(joined, "segment"))
    if unobserved:
        log.warning("Left out %s where nothing was coded or readable.", counted(unobserved, "bout"))
    return rows


def _bouts(segments: list[Segment], point_width: float) -> list[Span]:
    """Overlapping segments are one bout, but each point event stays a bout of its own."""
    points, bouts = list[Span](), list[Span]()
    for segment in sorted(segments, key=lambda s: (s.start, s.end)):
        start, end = segment.start, segment.end
        is_cut_by_start = start == 0 and point_width / 2 <= end < point_width
        if segment.score is None and (is_cut_by_start or math.isclose(end - start, point_width)):
            points.append((start, end))
        elif bouts and start < bouts[-1][1]:
            bouts[-1] = bouts[-1][0], max(bouts[-1][1], end)
        else:
            bouts.append((start, end))
    return points + bouts


def _outside(gaps: list[Span], bout: Span) -> list[Span]:
    if bout[0] == bout[1]:
        return [] if any(start <= bout[0] < end for start, end in gaps) else [bout]
    return without([bout], gaps)


def _row(video: str, label: str, subject: str | None, bouts: list[list[Span]]) -> Summary:
    """Each bout is given as its observed parts."""
    parts = [part for bout in bouts for part in bout]
    if not parts:
        return Summary(video, label, subject, 0, 0, None, None)
    total, summed = (sum(end - start for start, end in own) for own in (merged(parts), parts))
    mean = round(summed / len(bouts), 3)
    return Summary(video, label, subject, len(bouts), round(total, 3), mean, min(parts)[0])
