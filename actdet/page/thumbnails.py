"""A small picture for each segment. Segments that overlap share one."""

import logging
from pathlib import Path

import cv2

from actdet import progress
from actdet.errors import InputError
from actdet.timeline import Segment, VideoTimeline
from actdet.video.cutting import full_size
from actdet.video.excerpts import Excerpts

log = logging.getLogger(__name__)

PIXELS, QUALITY = 224 * 126, 60
MANY, FEWER_PIXELS = 500, 128 * 72  # so that thousands still make a page of tens of megabytes


def thumbnails(
    name: str, video: VideoTimeline, source: Path | None
) -> tuple[list[bytes], list[int | None], float | None]:
    """The JPEG pictures, each segment's number among them, and the file's stated duration."""
    instants, chosen = _instants(video.segments)
    pictures: list[bytes] = []
    length = None
    try:
        if source is not None:
            view = full_size(FEWER_PIXELS if len(instants) > MANY else PIXELS)
            with (
                Excerpts(source, view, video.duration, video.fps) as excerpts,
                progress.bar(name, len(instants)) as report,
            ):
                length = excerpts.claimed_duration
                for instant in instants:
                    if (shown := next(excerpts.pictures(instant, instant), None)) is None:
                        break
                    _, jpeg = cv2.imencode(
                        ".jpg", shown[0][..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, QUALITY]
                    )
                    pictures.append(jpeg.tobytes())
                    report(len(pictures))
    except InputError as error:
        log.warning("Some pictures are missing. %s", error)
    return pictures, [index if index < len(pictures) else None for index in chosen], length


def _instants(segments: list[Segment]) -> tuple[list[float], list[int]]:
    """Few times, such that the middle third of each segment holds one."""
    instants: list[float] = []
    chosen = [0] * len(segments)
    by_middle = sorted(enumerate(segments), key=lambda pair: pair[1].start + pair[1].end)
    for index, segment in by_middle:
        middle = max((segment.start + segment.end) / 2, 0)
        if not instants or middle - instants[-1] > (segment.end - segment.start) / 6:
            instants.append(middle)
        chosen[index] = len(instants) - 1
    return instants, chosen
