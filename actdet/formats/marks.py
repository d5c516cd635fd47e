"""Coded, ambiguous and unreadable spans as labelled segments, for formats that hold only those."""

import math
from dataclasses import replace

from actdet.timeline import AMBIGUOUS, CODED, UNREADABLE, Segment, Timeline, VideoTimeline

CODED_TO_END = "(coded to the end)"  # for formats in which every span needs an end


def is_mark(label: str) -> bool:
    return label.lower() in (CODED, CODED_TO_END, AMBIGUOUS, UNREADABLE)


def as_segments(timeline: Timeline, open_ends: bool = False) -> Timeline:
    """Turns marks into segments. Without `open_ends`, an unknown end needs `CODED_TO_END`."""
    videos, is_scored = {}, timeline.is_scored
    for name, video in timeline.videos.items():
        if video.coded is None and not video.segments and video.duration and not is_scored:
            # Without a mark, the video would turn from "nothing happens" into "never coded".
            video = replace(video, coded=[(0.0, video.duration)])
        marked = video.with_marks()
        if not open_ends:
            marked.segments = [
                s if s.end < math.inf else _to_end(s.start, video) for s in marked.segments
            ]
        videos[name] = marked
    return replace(timeline, videos=videos)


def _to_end(start: float, video: VideoTimeline) -> Segment:
    if video.duration:
        return Segment(CODED, start, max(start, video.duration))
    return Segment(CODED_TO_END, start, max([start + 1, *(s.end for s in video.segments)]))


def with_unreadable(video: VideoTimeline) -> list[Segment]:
    """The segments for a player, in which a lost span must not look as if nothing happens."""
    shown = [segment.widened() for segment in video.segments]
    return shown + [Segment(UNREADABLE, *span) for span in video.lost]


def from_segments(video: VideoTimeline) -> None:
    """The reverse of `as_segments`: moves the marks from the segments into their own fields."""
    segments, video.segments = video.segments, []
    for segment in segments:
        label, span = segment.label.lower(), (segment.start, segment.end)
        if label in (CODED, CODED_TO_END):
            video.coded = [*(video.coded or []), span if label == CODED else (span[0], math.inf)]
        elif label in (AMBIGUOUS, UNREADABLE):
            (video.ambiguous if label == AMBIGUOUS else video.lost).append(span)
        else:
            video.segments.append(segment)
