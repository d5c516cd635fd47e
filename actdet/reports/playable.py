"""The file that a report plays for each video: the video itself, or a copy that browsers play."""

import logging
import os
import shlex
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from actdet.errors import InputError
from actdet.inputs import COPIES_FOLDER, note_assumed_rate
from actdet.support import progress
from actdet.support.files import fingerprint, replacing
from actdet.support.text import counted, listed
from actdet.timeline import Timeline, VideoTimeline
from actdet.video import Video
from actdet.video.playback import Playback

log = logging.getLogger(__name__)

NAMED_FILES = 3  # in a suggested command. For more, it names their folder


@dataclass(frozen=True)
class Source:
    """A video's file. Times are on the timeline's clock."""

    path: Path
    fingerprint: str | None = None
    duration: float | None = None
    frame_s: float | None = None
    stretch: float = 1  # seconds per second of `played`
    copy: Path | None = None
    needs_copy: bool = False  # but has none
    size: tuple[int, int] | None = None  # as a player shows the original

    @property
    def played(self) -> Path:
        return self.copy or self.path


def made_playable(path: Path, about: VideoTimeline, folder: Path) -> Source:
    """Measures the video, and copies it if browsers need that. `folder` holds the page."""
    with Playback(path, about.fps) as video:
        if video.assumed_fps:
            note_assumed_rate(path, video.assumed_fps)
        for region in about.regions:
            video.first_picture(region)  # which refuses one that reaches outside
        source = _source(video, about, folder)
        if source.copy:
            return source
        if duration := video.playable_duration():
            return replace(source, duration=duration)
        copy = _copy_path(folder, str(source.fingerprint), about.fps)
        log.info(
            "%s: making a copy that browsers play at the right times, in %s", path, copy.parent
        )
        with (
            replacing(copy) as scratch,
            progress.bar(path.name, video.claimed_duration, is_video=True) as report,
        ):
            video.write_copy(scratch, report)
        return _with_copy(source, copy)


def as_they_are(timeline: Timeline, found: dict[str, Path], folder: Path) -> dict[str, Source]:
    """Reads only the start of each video, and uses the copies that exist."""
    sources = {name: Source(path) for name, path in found.items()}
    lacking: dict[float | None, dict[str, Path]] = defaultdict(dict)
    for name, path in found.items():
        about = timeline.videos[name]
        with suppress(InputError), Playback(path, about.fps) as video:
            sources[name] = _source(video, about, folder)
            if not (sources[name].copy or video.looks_playable):
                lacking[about.fps][name] = path
                sources[name] = replace(sources[name], needs_copy=True)
    if names := [name for own in lacking.values() for name in own]:
        commands = (_command(list(own.values()), fps, folder) for fps, own in lacking.items())
        log.warning(
            "Browsers may not play %s, or not at the right times: %s. To make copies that they "
            "do play, run %s, and then this command again.",
            *(counted(len(names), "video"), listed(names, 3), " and ".join(commands)),
        )
    return sources


def _source(video: Playback, about: VideoTimeline, folder: Path) -> Source:
    content, clock = about.fingerprint or fingerprint(video.path), video.timebase
    source = Source(video.path, content, video.claimed_duration, 1 / clock.fps, clock.stretch)
    source = replace(source, size=video.size)
    with suppress(InputError):  # as there is none, or a damaged one
        return _with_copy(source, _copy_path(folder, content, about.fps))
    return source


def _with_copy(source: Source, copy: Path) -> Source:
    with Playback(copy) as video:
        if not (duration := video.playable_duration()):
            raise InputError(f"{source.path}: its copy {copy} is damaged. Re-encode it as H.264.")
    return replace(source, duration=duration, stretch=1, copy=copy)


def _copy_path(folder: Path, content: str, fps: float | None) -> Path:
    """The name holds all that the copy's clock depends on."""
    rate = f"-{fps:.10g}fps" if fps else ""
    return folder / COPIES_FOLDER / f"{content}{rate}-r{Video.REVISION}.mp4"


def _command(paths: list[Path], fps: float | None, folder: Path) -> str:
    if len(paths) > NAMED_FILES:
        with suppress(ValueError):  # on several drives
            paths = [Path(os.path.commonpath([path.absolute() for path in paths]))]
    rate = ["--fps", f"{fps:.10g}"] if fps else []
    words = ["actdet", "report", *paths, *rate, "-o", folder / "videos.html"]
    return f"`{shlex.join(map(str, words))}`"
