"""How annotation tools name videos: by a path, which is often one on another machine."""

import logging
import os
import re
from pathlib import Path, PureWindowsPath

from actdet.sources import path_parts
from actdet.support.files import from_portable, portable_path
from actdet.support.text import tidy
from actdet.support.windows import is_on_unknown_server
from actdet.timeline import VideoTimeline

log = logging.getLogger(__name__)


def base_name(file: str) -> str:
    return tidy(re.split(r"[/\\]", file)[-1])


def name_of(file: str) -> str:
    """A video's name. It lacks an absolute path's folders, which may be another machine's."""
    is_absolute = PureWindowsPath(file).anchor or "://" in file
    return "/".join(() if is_absolute else path_parts(file)) or base_name(file)


def local_path(file: str, folder: Path) -> str | None:
    """The absolute path of the video that a file in `folder` names, if it is there."""
    path = from_portable(file.replace("\\", "/"), folder)
    # `Path` raises for odd names.
    is_there = not is_on_unknown_server(path, [folder]) and os.path.isfile(path)  # noqa: PTH113
    return os.path.realpath(path) if is_there else None


def video_at(file: str, folder: Path) -> VideoTimeline:
    """Empty labels for the video that a file in `folder` names."""
    return VideoTimeline(path=local_path(file, folder), stated_path=file)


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
