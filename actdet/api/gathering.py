"""Gathers videos into one timeline, within a run and across runs, so that none is lost."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from actdet import formats
from actdet.errors import InputError
from actdet.formats.activitynet import ResultLines
from actdet.inputs import distinct_id
from actdet.support.files import locked
from actdet.support.outputs import is_as_written, write_output
from actdet.support.text import tidy
from actdet.timeline import Timeline, VideoTimeline

log = logging.getLogger(__name__)


def add_video(timeline: Timeline, name: str, video: VideoTimeline) -> VideoTimeline | None:
    """Replaces and returns an earlier result for the same content, but never another video's."""
    videos, name = timeline.videos, tidy(name)  # as a reader of the file would take it
    displaced = distinct_id(name, video.fingerprint or "")
    earlier = videos.get(name)
    if earlier and earlier.fingerprint != video.fingerprint:
        if earlier.path != video.path:
            return add_video(timeline, distinct_id(name, video.path or ""), video)
        # The path holds another video now, as after swapping a camera's card. That one gets the id.
        moved_to = distinct_id(name, earlier.fingerprint or "")
        videos[moved_to], earlier = earlier, None
        log.info("%s is another video than before. The earlier result is now %s.", name, moved_to)
    videos[name] = video
    return videos.pop(displaced, earlier)


def gather_into(path: Path, timeline: Timeline) -> int:
    """Adds to the file if the same detector and settings made it, or else starts a new one.

    If any of the earlier file would be lost, it is kept under a numbered name. Returns the number
    of videos that the file now holds.
    """
    with locked(path):
        lines = _earlier_lines(path, timeline.made_by) or ResultLines({}, timeline.made_by)
        loses = not lines.by_video
        # A video can meet only those of its own name, or of an id that was made from that.
        names = tuple(map(tidy, timeline.videos))
        namesakes = [name for name in lines.by_video if name.startswith(names)]
        gathered = lines.parsed(namesakes, path)
        for name, video in timeline.videos.items():
            replaced = add_video(gathered, name, video)
            loses |= replaced is not None and replaced.segments != video.segments
        for name in set(namesakes) - gathered.videos.keys():
            del lines.by_video[name]
        lines.by_video |= ResultLines.of(gathered, path.parent).by_video
        write_output(path, lines.joined(), keep="always" if loses else "never")
    return len(lines.by_video)


def _earlier_lines(path: Path, made_by: dict[str, Any]) -> ResultLines | None:
    with suppress(InputError):
        lines = ResultLines.read(path) if is_as_written(path) else None
        lines = lines or ResultLines.of(formats.read(path), path.parent)
        return lines if lines.made_by == made_by else None
    return None
