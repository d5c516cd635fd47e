"""The file that a report plays for each video: the video itself, or a copy that browsers play."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from actdet.errors import InputError
from actdet.inputs import COPIES_FOLDER
from actdet.sources import Source
from actdet.support import progress
from actdet.support.files import replacing
from actdet.timeline import ReadAs
from actdet.video import Video
from actdet.video.playback import Playback

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Playable:
    """A video's file. Times are on the timeline's clock."""

    path: Path
    fingerprint: str | None = None
    duration: float | None = None
    frame_s: float | None = None
    stretch: float = 1  # seconds per second of `played`
    copy: Path | None = None
    size: tuple[int, int] | None = None  # as a player shows the original

    @property
    def played(self) -> Path:
        return self.copy or self.path


def made_playable(source: Source, folder: Path) -> Playable:
    """Measures the video, and copies it if browsers need that. `folder` holds the page."""
    with Playback(path := source.video, source.read_as) as video:
        video.note_assumed_rate()
        for region in source.regions:
            video.first_picture(region)  # which refuses one that reaches outside
        measured = _measured(video, source, folder)
        if measured.copy:
            return measured
        if duration := video.playable_duration():
            return replace(measured, duration=duration)
        copy = _copy_path(folder, str(source.content), source.read_as)
        log.info(
            "%s: making a copy that browsers play at the right times, in %s", path, copy.parent
        )
        with (
            replacing(copy) as scratch,
            progress.bar(path.name, video.claimed_duration, is_video=True) as report,
        ):
            video.write_copy(scratch, report)
        return _with_copy(measured, copy)


def _measured(video: Playback, source: Source, folder: Path) -> Playable:
    content, clock = str(source.content), video.timebase
    measured = Playable(video.path, content, video.claimed_duration, 1 / clock.fps, clock.stretch)
    measured = replace(measured, size=video.size)
    with suppress(InputError):  # as there is none, or a damaged one
        return _with_copy(measured, _copy_path(folder, content, source.read_as))
    return measured


def _with_copy(measured: Playable, copy: Path) -> Playable:
    with Playback(copy) as video:
        if not (duration := video.playable_duration()):
            raise InputError(f"{measured.path}: its copy {copy} is damaged. Re-encode it as H.264.")
    return replace(measured, duration=duration, stretch=1, copy=copy)


def _copy_path(folder: Path, content: str, read_as: ReadAs) -> Path:
    """Where a video's copy is kept. The name holds all that it depends on."""
    options = zip(("fps", "video-stream"), read_as, strict=True)
    stated = "".join(f"-{value:.10g}{option}" for option, value in options if value is not None)
    return folder / COPIES_FOLDER / f"{content}{stated}-r{Video.REVISION}.mp4"
