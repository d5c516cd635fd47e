"""Gathers videos into one timeline across runs, so that none is lost and none comes twice."""

import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from actdet import formats
from actdet.errors import InputError
from actdet.formats.benchmarks.activitynet import ResultLines
from actdet.sources import Source, with_suffix
from actdet.support.files import locked
from actdet.support.outputs import is_as_written, write_output
from actdet.support.text import tidy
from actdet.timeline import MadeBy, Timeline

log = logging.getLogger(__name__)


def add_videos(timeline: Timeline, new: Timeline) -> bool:
    """Replaces earlier results for the same videos, but never another video's.

    Returns whether any that it replaced had other segments.
    """
    videos, by_content, differs = timeline.videos, defaultdict(list), False
    for earlier in Source.named_in(timeline):
        by_content[earlier.fingerprint].append(earlier)
    for source in Source.named_in(new):
        for earlier in filter(source.succeeds, by_content[source.fingerprint]):
            replaced = videos.pop(earlier.id, None)
            differs |= replaced is not None and replaced.segments != new.videos[source.id].segments
    for name, video in new.videos.items():
        name = tidy(name)  # as a reader of the file would take it
        while name in videos and videos[name].path != video.path:
            name = with_suffix(name, video.path)
        if name in videos:
            # The path holds another video now, as after swapping a camera's card. It gets the id.
            moved_to = with_suffix(name, videos[name].fingerprint)
            videos[moved_to] = videos[name]
            log.info(
                "%s is another video than before. The earlier result is now %s.", name, moved_to
            )
        videos[name] = video
    return differs


def gather_into(path: Path, timeline: Timeline) -> int:
    """Adds to the file if the same detector and settings made it, or else starts a new one.

    If any of the earlier file would be lost, it is kept under a numbered name. Returns the number
    of videos that the file now holds.
    """
    with locked(path):
        lines = _earlier_lines(path, timeline.made_by) or ResultLines({}, timeline.made_by)
        loses = not lines.by_video
        # A video can meet only those of its own content, or of an id that was made from its name.
        names = tuple(map(tidy, timeline.videos))
        contents = {video.fingerprint for video in timeline.videos.values()}
        met = [
            x for x in lines.by_video if x.startswith(names) or lines.fingerprint_of(x) in contents
        ]
        gathered = lines.parsed(met, path)
        loses |= add_videos(gathered, timeline)
        for name in set(met) - gathered.videos.keys():
            del lines.by_video[name]
        lines.by_video |= ResultLines.of(gathered, path.parent).by_video
        write_output(path, lines.joined(), keep="always" if loses else "never")
    return len(lines.by_video)


def _earlier_lines(path: Path, made_by: MadeBy) -> ResultLines | None:
    with suppress(InputError):
        lines = ResultLines.read(path) if is_as_written(path) else None
        lines = lines or ResultLines.of(formats.read(path), path.parent)
        return lines if lines.made_by == made_by else None
    return None
