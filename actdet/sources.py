"""Finds the videos that a timeline speaks of."""

from collections.abc import Iterable
from pathlib import Path

from actdet.errors import ActdetError
from actdet.fingerprints import fingerprint_if_readable
from actdet.inputs import VIDEO_SUFFIXES, Paths, expand
from actdet.labels import match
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
    # Each video stands in for its own labels, so that `match` says which name it has.
    names = Timeline(
        {n: VideoTimeline(path=n) for n, v in timeline.videos.items() if not v.fingerprint}
    )
    matched, _ = match(names, [(item.id, str(item.path.resolve())) for item in offered])
    by_name = {video.path: offered[index].path for index, video in matched.items()}

    found = {}
    folders = [*near, Path()]
    for name, video in timeline.videos.items():
        tried = [
            by_content.get(video.fingerprint or ""),
            by_name.get(name),
            video.path and Path(video.path),
        ]
        tried += [folder / Path(video.path or name).name for folder in folders]
        for path in tried:
            if isinstance(path, Path) and path.suffix.lower() != ".npy" and _is(video, path):
                found[name] = path
                break
    return found


def _is(video: VideoTimeline, path: Path) -> bool:
    try:
        content = fingerprint_if_readable(path)
    except (OSError, ValueError):  # a name that no file could have
        return False
    return content is not None and video.fingerprint in (None, content)
