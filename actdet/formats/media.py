"""How annotation tools name videos: by a path, which is often one on another machine."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from actdet.formats.read_options import Remarks
from actdet.inputs import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from actdet.support.files import fingerprint_if_readable, from_portable, portable_path
from actdet.support.text import tidy
from actdet.timeline import Timeline, VideoTimeline

log = logging.getLogger(__name__)


@dataclass
class LocatedTimeline(Timeline):
    """Knows each video's whole path, by which a folder of files tells two of one name apart."""

    locations: dict[str, str] = field(default_factory=dict)


def base_name(file: str) -> str:
    return tidy(re.split(r"[/\\]", file)[-1])


def name_of(file: str) -> str:
    """Keeps the folders of a relative path. An absolute path's may be another machine's."""
    is_absolute = PureWindowsPath(file).anchor or "://" in file
    return base_name(file) if is_absolute else "/".join(_path_parts(file))


def local_path(file: str, folder: Path) -> str | None:
    """The absolute path of the video that a file in `folder` names, if it is there."""
    path = from_portable(file.replace("\\", "/"), folder)
    # Looking for a path on a server would touch the network, and `Path` raises for odd ones.
    is_there = not path.startswith("//") and os.path.isfile(path)  # noqa: PTH113
    return os.path.realpath(path) if is_there else None


def video_at(path: str | None) -> VideoTimeline:
    """Empty labels with the video's fingerprint, so that they never match another video."""
    return VideoTimeline(path=path, fingerprint=path and fingerprint_if_readable(Path(path)))


def link_to(name: str, video: VideoTimeline, folder: Path) -> str:
    """The video's path as a tool's project in `folder` holds it, without the user's name."""
    if not video.path:
        return name
    link = portable_path(local_path(video.path, Path()) or video.path, folder)
    if link.startswith("~/"):
        log.warning(
            "%s: the annotation tool will not find it from %s, as the way there would show your "
            "user name. Write the project inside your home folder.",
            *(link, folder),
        )
    return link


def distinct_names(videos: Sequence[tuple[str, str | None]], remarks: Remarks) -> list[str]:
    """Names each (name, location), so that two names are equal only for the same video.

    Videos that share a name get enough folders to tell them apart, and `cam` becomes `cam.mp4`.
    """
    spellings: dict[str, set[str]] = defaultdict(set)
    for name, _ in videos:
        stem, dot, ending = name.rpartition(".")
        if dot + ending.lower() in VIDEO_SUFFIXES | FEATURE_SUFFIXES:
            spellings[stem].add(name)
    # An id such as `cam` may stand for `day1/cam.mp4`, and another part's `cam.mp4` for day 2's.
    videos = [
        (file if (file := base_name(location or "")) in spellings[name] else name, location)
        for name, location in videos
    ]
    places: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for name, location in videos:
        if location:
            places[name].add(_path_parts(location))
    longer: dict[tuple[str, tuple[str, ...]], str] = {}
    for name, paths in places.items():
        whole = [p for p in paths if not any(q != p and q[-len(p) :] == p for q in paths)]
        if len(whole) > 1:
            depths = range(2, max(map(len, whole)) + 2)
            depth = next(n for n in depths if len({p[-n:] for p in whole}) == len(whole))
            for path in sorted(paths):
                fitting = [p for p in whole if p[-len(path) :] == path]
                longer[name, path] = "/".join((fitting[0] if len(fitting) == 1 else path)[-depth:])
    for name in dict.fromkeys(longer.values()):
        remarks.add("told {} of the same name apart by their folders", "video", name)
    names = [longer.get((name, _path_parts(location or "")), name) for name, location in videos]
    present = set(names)
    return [
        min(full) if len(full := spellings[name]) == 1 and full <= present else name
        for name in names
    ]


def _path_parts(file: str) -> tuple[str, ...]:
    parts = map(tidy, re.split(r"[/\\]", file))
    return tuple(part for part in parts if part not in ("", ".", "..", "~"))
