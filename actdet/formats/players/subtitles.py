"""WebVTT and SRT subtitles, with a cue for each segment."""

import html
import re
from pathlib import Path

from actdet.formats import marks
from actdet.formats.format import Format, each_video
from actdet.support.text import printable
from actdet.timeline import Segment, VideoTimeline

JOINER = "\u2060"  # invisible, and stops its neighbours from being read as markup


def render(name: str, video: VideoTimeline, file: Path) -> str:
    import pysubs2

    subtitles, kind = pysubs2.SSAFile(), file.name[-3:].lower()
    for segment in sorted(marks.with_unreadable(video), key=lambda s: (s.start, s.end)):
        text = printable(segment.caption)
        # SRT has no escapes. Players obey tags, braces and backslash codes in both.
        text = html.escape(text, quote=False) if kind == "vtt" else text
        text = re.sub(r"(<|\{|\\|--(?=>))", rf"\1{JOINER}", text)
        subtitles.append(pysubs2.SSAEvent(*milliseconds(segment), text))
    return subtitles.to_string(kind, keep_ssa_tags=True)


def milliseconds(segment: Segment) -> tuple[int, int]:
    start = max(round(1000 * segment.start), 0)
    return start, max(round(1000 * segment.end), start + 1)


FORMAT = Format(
    "subtitles", written_to=(".vtt", ".srt"), write=each_video(render), is_per_video=True
)
