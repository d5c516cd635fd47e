"""Chapters in FFmpeg's metadata file."""

import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path

from actdet.formats import marks
from actdet.formats.format import Format, each_video
from actdet.formats.players.subtitles import JOINER, milliseconds
from actdet.support.text import printable
from actdet.timeline import VideoTimeline


def render(name: str, video: VideoTimeline, file: Path) -> str:
    """A chapter wherever the actions under way change, since chapters cannot overlap."""
    changes: dict[int, Counter[str]] = defaultdict(Counter)
    for segment in marks.with_unreadable(video):
        start, end = milliseconds(segment)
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


FORMAT = Format(
    "FFmpeg chapters",
    written_to=(".ffmetadata", ".ffmeta"),
    write=each_video(render),
    is_per_video=True,
)
