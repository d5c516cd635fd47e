"""Timelines for players and editors: subtitles, chapters and OpenTimelineIO."""

import html
import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from actdet.support.files import portable_path
from actdet.support.text import printable
from actdet.timeline import Segment, VideoTimeline, in_lanes

JOINER = "\u2060"  # invisible, and stops its neighbours from being read as markup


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


def otio(name: str, video: VideoTimeline, folder: Path) -> str:
    """A track for each label, on which its segments lie at their own times, in milliseconds.

    The JSON is written here because OpenTimelineIO's library has no wheels for the newest Pythons.
    """
    media = _otio(
        "ExternalReference.1",
        target_url=quote(portable_path(video.path or name, folder), errors="replace"),
        available_range=_otio_range(0, round(1000 * video.duration)) if video.duration else None,
    )
    tracks = []
    for caption, lanes in in_lanes(video.segments, lambda s: printable(s.caption)).items():
        for lane in lanes:
            items, reached = [], 0
            for segment in lane:
                start, end = _milliseconds(segment)
                if start > reached:
                    items.append(_otio("Gap.1", source_range=_otio_range(0, start - reached)))
                clip = _otio(
                    "Clip.2",
                    name=caption,
                    metadata={} if segment.score is None else {"actdet": {"score": segment.score}},
                    source_range=_otio_range(start, end),
                    media_references={"DEFAULT_MEDIA": media},
                    active_media_reference_key="DEFAULT_MEDIA",
                )
                items.append(clip)
                reached = end
            tracks.append(_otio("Track.1", name=caption, kind="Video", children=items))
    stack = _otio("Stack.1", name="tracks", children=tracks)
    return json.dumps(_otio("Timeline.1", name=printable(name), tracks=stack), indent=1) + "\n"


def _otio(schema: str, **fields: Any) -> dict[str, Any]:
    return {"OTIO_SCHEMA": schema, **fields}


def _otio_range(start: int, end: int) -> dict[str, Any]:
    start_time, duration = (
        _otio("RationalTime.1", rate=1000.0, value=float(time)) for time in (start, end - start)
    )
    return _otio("TimeRange.1", start_time=start_time, duration=duration)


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
