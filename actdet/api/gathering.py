"""Gathers videos into one timeline, within a run and across runs, so that none is lost."""

import logging
from contextlib import suppress
from pathlib import Path

from actdet import formats
from actdet.errors import InputError
from actdet.formats import activitynet
from actdet.inputs import distinct_id
from actdet.support.files import locked
from actdet.support.outputs import write_output
from actdet.timeline import Timeline, VideoTimeline

log = logging.getLogger(__name__)


def add_video(timeline: Timeline, name: str, video: VideoTimeline) -> VideoTimeline | None:
    """Replaces and returns an earlier result for the same content, but never another video's."""
    videos = timeline.videos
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


def gather_into(path: Path, timeline: Timeline) -> None:
    """Adds to the file if the same detector and settings made it, or else starts a new one.

    If any of the earlier file would be lost, it is kept under a numbered name.
    """
    with locked(path):
        gathered = Timeline(made_by=timeline.made_by)
        with suppress(InputError):
            earlier = formats.read(path)
            gathered = earlier if earlier.made_by == timeline.made_by else gathered
        loses = not gathered.videos
        for name, video in timeline.videos.items():
            replaced = add_video(gathered, name, video)
            loses |= replaced is not None and replaced.segments != video.segments
        content = activitynet.render(gathered, path.parent)
        write_output(path, content, keep="always" if loses else "never")
