"""Gathers videos into one timeline, within a run and across runs, so that none is lost."""

import logging
from contextlib import suppress
from pathlib import Path

from actdet import formats
from actdet.errors import InputError
from actdet.files import keep_under_number, locked
from actdet.inputs import distinct_id
from actdet.timeline import Timeline, VideoTimeline

log = logging.getLogger(__name__)


def add_video(timeline: Timeline, name: str, video: VideoTimeline) -> None:
    """Replaces an earlier result for the same video, but never that of another of the same name."""
    earlier = timeline.videos.get(name)
    if earlier and earlier.fingerprint != video.fingerprint and earlier.path != video.path:
        add_video(timeline, distinct_id(name, video.path or ""), video)
    else:
        timeline.videos[name] = video


def gather_into(path: Path, timeline: Timeline, across_machines: bool = False) -> None:
    """Adds to the file if the same detector and settings made it, and else starts it anew."""
    with locked(path, across_machines):
        gathered = Timeline(made_by=timeline.made_by)
        with suppress(InputError):
            earlier = formats.read(path)
            gathered = earlier if earlier.made_by == timeline.made_by else gathered
        starts_anew = path.exists() and not gathered.videos
        for name, video in timeline.videos.items():
            add_video(gathered, name, video)
        if starts_anew:
            log.info("Kept the earlier %s, of other settings, as %s", path, keep_under_number(path))
        formats.write(gathered, path)
