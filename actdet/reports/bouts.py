"""Bouts: the segments of one label and subject, joined where they overlap or nearly do."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from actdet.errors import UsageError
from actdet.support.text import counted
from actdet.timeline import Lane, Segment, Span, Timeline, VideoTimeline, bouts_of, meeting, without

log = logging.getLogger(__name__)

Bout = list[Span]  # its observed parts, in order

DIGITS = 6  # lengths are compared to the microsecond, so that 0.3 − 0.1 is 0.2


def clean_bouts(timeline: Timeline, min_duration: float, merge_gap: float | None) -> Timeline:
    """Merges the bouts that are at most `merge_gap` apart, and then drops the short ones.

    Instants stay as they are, because they have no duration to judge or to extend.
    """
    for option, seconds in (("--min-duration", min_duration), ("--merge-gap", merge_gap or 0)):
        if not 0 <= seconds < math.inf:
            raise UsageError(f"{option} {seconds:g}: give seconds, 0 or more.")
    if not min_duration and merge_gap is None:
        return timeline
    videos, joined, dropped = {}, 0, 0
    for name, video in timeline.videos.items():
        kept, gaps = [s for s in video.segments if s.is_instant], unobserved(video)
        for segments in _by_lane(s for s in video.segments if not s.is_instant).values():
            for run in _runs(segments, merge_gap, gaps):
                whole = _as_one(run)
                joined += 0 if merge_gap is None else len(run) - 1
                if round(whole.end - whole.start, DIGITS) < min_duration:
                    dropped += 1
                else:
                    kept += run if merge_gap is None else [whole]
        videos[name] = replace(video, segments=sorted(kept, key=_span))
    if merge_gap is not None:
        log.info("Merged %s into the bout before.", counted(joined, "segment"))
    if min_duration:
        log.info("Dropped %s shorter than %g s.", counted(dropped, "bout"), min_duration)
    return replace(timeline, videos=videos)


def observed_bouts(timeline: Timeline) -> dict[str, dict[Lane, list[Bout]]]:
    """Each video's bouts in order, without the time that was not observed."""
    found: dict[str, dict[Lane, list[Bout]]] = {}
    joined = left_out = 0
    for name, video in timeline.videos.items():
        found[name], gaps = {}, unobserved(video)
        for lane, segments in _by_lane(video.segments).items():
            spans = bouts_of(segments)
            bouts = sorted(parts for span in spans if (parts := _outside(gaps, span)))
            joined += len(segments) - len(spans)
            left_out += len(spans) - len(bouts)
            found[name][lane] = bouts
    if joined:
        log.info("Joined %s to an overlapping one of the same bout.", counted(joined, "segment"))
    if left_out:
        log.warning("Left out %s where nothing was coded or readable.", counted(left_out, "bout"))
    return found


def observed(video: VideoTimeline) -> list[Span]:
    """The spans that were coded and readable, up to the video's end if that is known."""
    return without(video.observed, [(video.duration, math.inf)] if video.duration else [])


def unobserved(video: VideoTimeline) -> list[Span]:
    return without([(-math.inf, math.inf)], observed(video))


def has_gap(gaps: list[Span], start: float, end: float) -> bool:
    """Whether any of the time from `start` to `end` lies in `gaps`."""
    return start < end and bool(meeting(gaps, start, end))


def _span(segment: Segment) -> Span:
    return segment.start, segment.end


def _by_lane(segments: Iterable[Segment]) -> dict[Lane, list[Segment]]:
    lanes = defaultdict(list)
    for segment in sorted(segments, key=_span):
        lanes[segment.lane].append(segment)
    return lanes


def _runs(
    segments: list[Segment], merge_gap: float | None, gaps: list[Span]
) -> list[list[Segment]]:
    """Groups sorted segments that overlap, or that only a short and observed pause divides."""
    runs: list[list[Segment]] = []
    end = -math.inf
    for segment in segments:
        is_near = merge_gap is not None and round(segment.start - end, DIGITS) <= merge_gap
        if segment.start < end or (is_near and not has_gap(gaps, end, segment.start)):
            runs[-1].append(segment)
        else:
            runs.append([segment])
        end = max(end, segment.end)
    return runs


def _as_one(run: list[Segment]) -> Segment:
    first, last = run[0], max(run, key=lambda segment: segment.end)
    return replace(
        first,
        end=last.end,
        end_interval=last.end_interval,
        score=max(run, key=lambda segment: segment.rank).score,
        modifier=first.modifier if all(s.modifier == first.modifier for s in run) else None,
    )


def _outside(gaps: list[Span], span: Span) -> Bout:
    met = meeting(gaps, *span)
    return without([span], met) if met else [span]
