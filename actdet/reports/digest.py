"""Segments one after another in one video, each with its video's name, its time and its label."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from actdet.reports import figure
from actdet.reports.labelled_video import (
    CRF,
    FEWEST_PIXELS,
    MOST_PIXELS,
    NARROWEST,
    TEXT_SHARE,
    rendered_tag,
)
from actdet.support import progress
from actdet.support.arrays import Floats, Pixels
from actdet.support.concurrency import Prefetched
from actdet.support.text import clock_time, shortened
from actdet.timeline import Region, Segment
from actdet.video.excerpts import CLIP_GOP, SAMPLE_RATE, Excerpts, TimedPixels, sound_of, write_mp4
from actdet.video.picture import of_area


class Cut(NamedTuple):
    segment: Segment
    start: float
    end: float  # within the video
    region: Region | None

    @property
    def caption(self) -> str:
        """A long subject gives way to the label."""
        return replace(
            self.segment, subject=shortened(self.segment.subject or "", 24) or None
        ).caption


class Source(NamedTuple):
    """The cuts of one video."""

    name: str
    open: Callable[[], Excerpts]
    cuts: list[Cut]
    has_sound: bool


def write(sources: Sequence[Source], path: Path) -> None:
    with sources[0].open() as first:
        region, fps = sources[0].cuts[0].region, first.frame_rate
        shape = first.size if not region else region.box[2:]
    area = min(max(math.prod(shape), FEWEST_PIXELS), MOST_PIXELS)
    width, height = of_area(shape[0] / shape[1], area).kept
    canvas = np.zeros((height, max(width, NARROWEST), 3), np.uint8)
    texts = [
        text for source in sources for text in (source.name, *(x.caption for x in source.cuts))
    ]
    seconds = sum(cut.end - cut.start for source in sources for cut in source.cuts)
    with (
        figure.styled(texts, "png", 10) as legible,
        closing(Prefetched(_pictures(sources, area), ahead=4)) as pictures,
        closing(
            _samples(sources if any(source.has_sound for source in sources) else [])
        ) as samples,
        progress.bar("digest", seconds, is_video=True) as report,
    ):
        letters = round(TEXT_SHARE * math.sqrt(area))
        tag = lru_cache(16)(
            partial(rendered_tag, letters, legible, colour=None, widest=canvas.shape[1])
        )
        drawn = (
            (
                _drawn(canvas, pixels, tag(caption, ""), tag(name, f"  {clock_time(time)}")),
                since,
                until,
            )
            for (pixels, since, until), name, caption, time in pictures
        )
        write_mp4(path, drawn, samples, fps, CRF, CLIP_GOP, report)


def _pictures(
    sources: Sequence[Source], area: int
) -> Iterator[tuple[TimedPixels, str, str, float]]:
    """Each picture on the digest's clock, with its video, its caption and its time there."""
    at = 0.0
    for source in sources:
        with source.open() as video:
            for cut in source.cuts:
                (_, start, end, region), caption = cut, cut.caption
                for pixels, *span in video.between(start, end, area, region):
                    since, until = (min(max(time, start), end) - start for time in span)
                    yield (pixels, at + since, at + until), source.name, caption, start + since
                at += end - start


def _samples(sources: Sequence[Source]) -> Generator[Floats, None, None]:
    """Silence fills what a cut lacks, so that the next one's sound is in time."""
    at, written = 0.0, 0
    for source in sources:
        with source.open() as video:
            for cut in source.cuts:
                for samples in sound_of(video, cut.start, cut.end):
                    written += samples.shape[1]
                    yield samples
                at += cut.end - cut.start
                while (lacking := min(round(at * SAMPLE_RATE) - written, SAMPLE_RATE)) > 0:
                    written += lacking
                    yield np.zeros((2, lacking), np.float32)


def _drawn(canvas: Pixels, pixels: Pixels, above: Pixels, below: Pixels) -> Pixels:
    room, shape = np.array(canvas.shape[:2]), np.array(pixels.shape[:2])
    height, width = size = (shape * min(room / shape)).round().astype(int).clip(1, room)
    top, left = (room - size) // 2
    canvas[:] = 0
    canvas[top : top + height, left : left + width] = cv2.resize(pixels, (width, height))
    for tag, rows in ((above, canvas[: len(above)]), (below, canvas[-len(below) :])):
        rows[:, : tag.shape[1]] = tag[: len(rows)]
    return canvas
