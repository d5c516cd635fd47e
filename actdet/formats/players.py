"""Timelines for players and editors: subtitles, chapters and OpenTimelineIO."""

import html
import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path

from actdet.text import printable
from actdet.timeline import Segment, VideoTimeline, in_lanes

JOINER = "\u2060"  # unseen, and it keeps what stands around it from being read as markup


def webvtt(name: str, video: VideoTimeline) -> str:
    return _subtitles(video, "vtt")


def srt(name: str, video: VideoTimeline) -> str:
    return _subtitles(video, "srt")


def chapters(name: str, video: VideoTimeline) -> str:
    """Chapters cannot overlap, so a new one begins wherever the actions under way change."""
    changes: dict[int, Counter[str]] = defaultdict(Counter)
    for segment in video.segments:
        start, end = _milliseconds(segment)
        changes[start][printable(segment.caption)] += 1
        changes[end][printable(segment.caption)] -= 1
    under_way: Counter[str] = Counter()
    parts: list[tuple[int, int, str]] = []
    for start, end in itertools.pairwise(sorted(changes)):
        under_way += changes[start]
        title = " + ".join(under_way)
        if parts and parts[-1][1:] == (start, title):
            start = parts.pop()[0]
        parts += [(start, end, title)] if title else []
    lines = [";FFMETADATA1"]
    for start, end, title in parts:
        # FFmpeg joins a line that ends in a backslash to the next, even an escaped one.
        escaped = re.sub(r"([=;#\\])", r"\\\1", title) + JOINER * title.endswith("\\")
        lines += [
            "[CHAPTER]",
            "TIMEBASE=1/1000",
            f"START={start}",
            f"END={end}",
            f"title={escaped}",
        ]
    return "\n".join(lines) + "\n"


def otio(name: str, video: VideoTimeline) -> str:
    """A track for each label, on which its segments lie at their own times, in milliseconds."""
    from opentimelineio import opentime, schema

    def between(start: int, end: int) -> opentime.TimeRange:
        return opentime.TimeRange(*(opentime.RationalTime(t, 1000) for t in (start, end - start)))

    media = Path(video.path or name)
    address = media.as_uri() if media.is_absolute() else printable(name)
    whole = between(0, round(1000 * video.duration)) if video.duration else None
    timeline = schema.Timeline(printable(name))
    for caption, lanes in in_lanes(video.segments, lambda s: printable(s.caption)).items():
        for lane in lanes:
            track, reached = schema.Track(caption), 0
            for segment in lane:
                start, end = _milliseconds(segment)
                if start > reached:
                    track.append(schema.Gap(source_range=between(0, start - reached)))
                about = {} if segment.score is None else {"actdet": {"score": segment.score}}
                source = schema.ExternalReference(address, whole)
                track.append(schema.Clip(caption, source, between(start, end), about))
                reached = end
            timeline.tracks.append(track)
    return timeline.to_json_string() + "\n"


def _subtitles(video: VideoTimeline, kind: str) -> str:
    import pysubs2

    subtitles = pysubs2.SSAFile()
    for segment in sorted(video.segments, key=lambda s: (s.start, s.end)):
        text = printable(segment.caption)
        # SRT has no escapes. Players obey tags, braces and backslash codes in both.
        text = html.escape(text, quote=False) if kind == "vtt" else text
        text = re.sub(r"(<|\{|\\|--(?=>))", rf"\1{JOINER}", text)
        subtitles.append(pysubs2.SSAEvent(*_milliseconds(segment), text))
    return subtitles.to_string(kind, keep_ssa_tags=True)


def _milliseconds(segment: Segment) -> tuple[int, int]:
    start = max(round(1000 * segment.start), 0)
    return start, max(round(1000 * segment.end), start + 1)
