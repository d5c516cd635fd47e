"""Spans that are no actions, for the formats that know only segments."""

import math
from dataclasses import replace

from actdet.timeline import Segment, Timeline, VideoTimeline

CODED, AMBIGUOUS, UNREADABLE = "(coded)", "(ambiguous)", "(unreadable)"


def as_segments(timeline: Timeline, open_ends: bool = False) -> Timeline:
    """Unless the format has `open_ends`, a span coded to the end stops at the last known time."""
    videos, is_scored = {}, timeline.is_scored
    for name, video in timeline.videos.items():
        coded = video.coded
        if coded is None and not video.segments and video.duration:
            # Without a mark, the video would turn from "nothing happens" into "never coded".
            coded = [(0.0, video.duration)]
        spans = {} if is_scored else {CODED: coded or [], AMBIGUOUS: video.ambiguous}
        last = video.duration or max((segment.end for segment in video.segments), default=0)
        marks = [
            Segment(label, start, end if open_ends or end < math.inf else max(start, last))
            for label, own in {**spans, UNREADABLE: video.lost}.items()
            for start, end in own
        ]
        videos[name] = replace(video, segments=video.segments + marks)
    return replace(timeline, videos=videos)


def with_unreadable(video: VideoTimeline) -> VideoTimeline:
    """For those who only watch: a lost span must not pass for one in which nothing happens."""
    return replace(video, segments=video.segments + [Segment(UNREADABLE, *s) for s in video.lost])


def lift(timeline: Timeline) -> Timeline:
    """Takes the marks out of the segments again."""
    for video in timeline.videos.values():
        segments, video.segments = video.segments, []
        for segment in segments:
            label, span = segment.label.lower(), (segment.start, segment.end)
            if label == CODED:
                video.coded = [*(video.coded or []), span]
            elif label in (AMBIGUOUS, UNREADABLE):
                (video.ambiguous if label == AMBIGUOUS else video.lost).append(span)
            else:
                video.segments.append(segment)
    return timeline
