"""The small pictures of a report's segments."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import cv2

from actdet.errors import InputError
from actdet.support import progress
from actdet.timeline import Region, Segment, VideoTimeline
from actdet.video.excerpts import Excerpts

log = logging.getLogger(__name__)

PIXELS, QUALITY = 224 * 126, 60
MANY, FEWER_PIXELS = 500, 128 * 72  # so that thousands still make a page of tens of megabytes

Instant = tuple[float, Region | None]


def thumbnails(
    name: str, video: VideoTimeline, source: Path | None
) -> tuple[list[bytes], list[int | None]]:
    """The JPEG pictures, and the number among them of each segment and then each true segment."""
    instants, chosen = _instants(video, video.segments + (video.truth or []))
    pictures = _pictures(name, video, source, instants) if source and instants else {}
    numbers = {index: number for number, index in enumerate(pictures)}
    return list(pictures.values()), [numbers.get(index) for index in chosen]


def _pictures(
    name: str, video: VideoTimeline, source: Path, instants: list[Instant]
) -> dict[int, bytes]:
    """The picture of each instant that has one, by its index."""
    area = FEWER_PIXELS if len(instants) > MANY else PIXELS
    pictures, problems = {}, []
    try:
        with (
            Excerpts(source, video.duration, video.read_as) as excerpts,
            progress.bar(name, len(instants)) as report,
        ):
            excerpts.note_assumed_rate()
            for index, (time, region) in enumerate(instants):
                try:
                    for pixels, _, _ in excerpts.between(time, time, area, region):
                        quality = [cv2.IMWRITE_JPEG_QUALITY, QUALITY]
                        _, jpeg = cv2.imencode(".jpg", pixels[..., ::-1], quality)
                        pictures[index] = jpeg.tobytes()
                except InputError as error:
                    problems.append(error)
                report(index + 1)
    except InputError as error:
        problems.append(error)
    if problems:
        log.warning("Some pictures are missing. %s", problems[0])
    return pictures


def _instants(video: VideoTimeline, segments: Sequence[Segment]) -> tuple[list[Instant], list[int]]:
    """Picks few thumbnails, so that the middle third of each segment contains one of its region."""
    instants: list[Instant] = []
    latest: dict[Region | None, int] = {}
    chosen = [0] * len(segments)
    by_middle = sorted(enumerate(segments), key=lambda pair: pair[1].start + pair[1].end)
    for index, segment in by_middle:
        middle, region = max((segment.start + segment.end) / 2, 0), video.region_of(segment)
        since = middle - instants[latest[region]][0] if region in latest else math.inf
        if since > (segment.end - segment.start) / 6:
            latest[region] = len(instants)
            instants.append((middle, region))
        chosen[index] = latest[region]
    return instants, chosen
