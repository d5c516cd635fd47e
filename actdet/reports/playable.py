"""The file that a report plays for each video, and that file's clock."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from actdet.errors import InputError
from actdet.support.files import fingerprint_if_readable
from actdet.timeline import VideoTimeline
from actdet.video import Video


@dataclass(frozen=True)
class Source:
    """A video's file. Times are on the timeline's clock."""

    path: Path
    fingerprint: str | None
    duration: float | None = None
    frame_s: float | None = None
    stretch: float = 1  # seconds per second of `played`
    copy: Path | None = None

    @property
    def played(self) -> Path:
        return self.copy or self.path


def source_of(path: Path, about: VideoTimeline) -> Source:
    content = about.fingerprint or fingerprint_if_readable(path)
    with suppress(InputError), Video(path, fps=about.fps) as video:
        clock = video.timebase
        return Source(path, content, video.claimed_duration, 1 / clock.fps, clock.stretch)
    return Source(path, content)
