"""A timeline in figures, for each video, label and subject."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from actdet.formats.marks import UNREADABLE, with_unreadable
from actdet.timeline import Span, Timeline, merged


@dataclass(frozen=True)
class Summary:
    video: str
    label: str
    subject: str | None
    count: int
    total_s: float  # time that segments share counts once
    mean_s: float | None
    first_s: float | None  # from the start of the video


def summarise(timeline: Timeline) -> list[Summary]:
    """A label that is found in other videos gets a row of zeros, or means would be too high."""
    labels, rows = sorted(timeline.labels), []
    for name, video in timeline.videos.items():
        spans: dict[str, dict[str | None, list[Span]]] = defaultdict(lambda: defaultdict(list))
        for segment in with_unreadable(video).segments:
            spans[segment.label][segment.subject].append((segment.start, segment.end))
        for label in labels + [UNREADABLE] * bool(video.lost):
            for subject, own in spans.get(label, {None: []}).items():
                total = round(sum(end - start for start, end in merged(own)), 3)
                mean = round(fmean(end - start for start, end in own), 3) if own else None
                first = min(own)[0] if own else None
                rows.append(Summary(name, label, subject, len(own), total, mean, first))
    return rows
