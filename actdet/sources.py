"""Finds the videos that a timeline speaks of."""

from collections.abc import Iterable
from pathlib import Path

from actdet.errors import ActdetError
from actdet.fingerprints import fingerprint_if_readable
from actdet.inputs import BARE_SUFFIX, VIDEO_SUFFIXES, Paths, expand
from actdet.matching import KnownVideo, match_names, may_mean
from actdet.timeline import Timeline, VideoTimeline


def locate(timeline: Timeline, places: Paths, near: Iterable[Path] = ()) -> dict[str, Path]:
    """Looks where each video was, in the folders `near`, and among the videos in `places`.

    Where the timeline knows a video's content, no other file is taken for it.
    """
    offered, problems = expand(places, VIDEO_SUFFIXES)
    if problems:
        raise ActdetError(problems[0])
    knows_content = any(video.fingerprint for video in timeline.videos.values())
    by_content = {fingerprint_if_readable(i.path): i.path for i in offered} if knows_content else {}
    unknown = Timeline({n: v for n, v in timeline.videos.items() if not v.fingerprint})
    names = match_names(unknown, [KnownVideo(i.id, str(i.path.resolve())) for i in offered])
    by_name = {name: offered[index].path for index, own in names.items() for name in own}

    found = {}
    folders = [*near, Path()]
    for name, video in timeline.videos.items():
        recorded = (video.path or name).replace("\\", "/")
        tried = [by_content.get(video.fingerprint or ""), by_name.get(name)]
        tried += [folder / recorded for folder in folders]
        namesakes = (folder / Path(recorded).name for folder in folders)
        tried += [path for path in namesakes if video.fingerprint or may_mean(name, path)]
        if path := next((path for path in tried if path and _is(video, path)), None):
            found[name] = path
    return found


def _is(video: VideoTimeline, path: Path) -> bool:
    content = fingerprint_if_readable(path) if path.suffix.lower() != BARE_SUFFIX else None
    return content is not None and video.fingerprint in (None, content)
