"""OpenTimelineIO, which video editors import."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from actdet.formats import marks
from actdet.formats.format import Format, each_video
from actdet.formats.players.subtitles import milliseconds
from actdet.support.files import portable_path
from actdet.support.text import printable
from actdet.timeline import VideoTimeline, in_lanes


def render(name: str, video: VideoTimeline, file: Path) -> str:
    """A track for each label, on which its segments lie at their own times, in milliseconds.

    The JSON is written here because OpenTimelineIO's library has no wheels for the newest Pythons.
    """
    media = _otio(
        "ExternalReference.1",
        target_url=quote(portable_path(video.path or name, file.parent), errors="replace"),
        available_range=_otio_range(0, round(1000 * video.duration)) if video.duration else None,
    )
    tracks = []
    for caption, lanes in in_lanes(
        marks.with_unreadable(video), lambda s: printable(s.caption)
    ).items():
        for lane in lanes:
            items, reached = [], 0
            for segment in lane:
                start, end = milliseconds(segment)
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


FORMAT = Format(
    "OpenTimelineIO", written_to=(".otio",), write=each_video(render), is_per_video=True
)
