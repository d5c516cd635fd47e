"""A video with its current labels and its regions drawn on it, above a strip of its timeline."""

import bisect
import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from actdet.reports import ethogram, figure
from actdet.reports.ethogram import Palette
from actdet.reports.frame_grid import warn_of_outside
from actdet.support import progress
from actdet.support.arrays import Pixels
from actdet.support.concurrency import Prefetched
from actdet.support.text import counted, shortened
from actdet.timeline import Segment, VideoTimeline, within
from actdet.video.excerpts import Excerpts, TimedPixels, encode
from actdet.video.picture import of_area

log = logging.getLogger(__name__)

# A smaller picture is enlarged, so that text can be read. A larger one would be slow to encode.
FEWEST_PIXELS, MOST_PIXELS = 640 * 480, 1920 * 1080
LONGEST_ENLARGED = 1920  # pixels, for the long side of a thin picture
NARROWEST = 480  # pixels. A narrower picture gets black sides, to leave room for the strip
CRF = 21
TEXT_SHARE = 1 / 36  # the size of a label's letters, against the side of a square picture
MOST_TAGS, MOST_ROWS, LONGEST_TAG = 6, 16, 80
HELD_FRAME_S = 0.1  # a picture that lasts longer than two of these is drawn on more than once
INSTANT_S = 0.5  # for so long an instant's label is shown
DARK, WHITE = (17, 24, 39), (255, 255, 255)

Box = tuple[int, int, int, int]  # left, top, right and bottom
Line = tuple[str, str, str | None]  # a text, its score and its colour
Tag = tuple[Pixels, int, int]  # with its left and top


def write(source: Path, video: VideoTimeline, palette: Palette, path: Path) -> None:
    with Excerpts(source, None, video.read_as) as excerpts:
        warn_of_outside(source, video.regions, size := excerpts.size)
        duration = excerpts.duration_for(video)
    enlarged = min(FEWEST_PIXELS, LONGEST_ENLARGED**2 * min(size) // max(size))
    area = min(max(size[0] * size[1], enlarged), MOST_PIXELS)
    if late := sum(segment.start >= duration for segment in video.segments):
        log.warning("%s: ends at %.1f s, before %s.", source, duration, counted(late, "segment"))
    segments = within(video.segments, [(0, duration)])
    video = replace(video, segments=segments, duration=duration)
    texts = {*(s.caption for s in segments), *(region.name or "" for region in video.regions)}
    with (
        Excerpts(source, duration, video.read_as) as excerpts,
        closing(Prefetched(excerpts.between(0, math.inf, area), ahead=4)) as decoded,
        progress.bar(source.name, duration, is_video=True) as report,
        figure.styled(texts, "png", 10) as legible,
    ):
        excerpts.note_assumed_rate()
        if excerpts.has_sound and not excerpts.can_align_sound:
            log.warning("%s: its sound is left out, as the timestamps cannot align it.", source)
        overlay = Overlay(video, size, of_area(size[0] / size[1], area).kept, palette, legible)
        pictures = overlay.drawn_on(decoded)
        encode(excerpts, pictures, path, crf=CRF, report=report)


class Overlay:
    """Draws the current labels, the regions and a strip of the timeline on a video's pictures.

    The strip is rendered once, and the tags when the labels change. `shown` is the picture's size
    in a player, in which regions are given, and `size` its size here.
    """

    def __init__(
        self,
        video: VideoTimeline,
        shown: tuple[int, int],
        size: tuple[int, int],
        palette: Palette,
        legible: figure.Legible,
    ) -> None:
        (width, self._height), self._duration = size, video.duration or 1
        self._width, self._palette, self._legible = max(width, NARROWEST), palette, legible
        self._margin = (self._width - width) // 2
        self._letters = round(TEXT_SHARE * math.sqrt(max(width * self._height, FEWEST_PIXELS)))
        self._line = max(self._letters // 8, 2)
        self._tag = lru_cache(maxsize=256)(partial(rendered_tag, self._letters, legible))

        self._regions, self._size, self._scale = video.regions, size, np.divide(size, shown)
        self._boxes: dict[str | None, Box] = {}
        self._actors = {track.name for track in video.tracks}

        marks = figure.marked_spans(video, self._duration)
        self._marks = {Segment(f"({name})", *span) for name in marks for span in marks[name]}
        lasting = [s if s.start < s.end else self._for_a_moment(s) for s in video.segments]
        spans = list(ethogram.under_way([*lasting, *self._marks]))
        self._changes = sorted({time for _, *span in spans for time in span})
        self._current = {start: segments for segments, start, _ in spans}

        self._strip, self._axes = self._rendered_strip(video)
        self._canvas = np.zeros((self._height + len(self._strip), self._width, 3), np.uint8)
        self._canvas[self._height :] = self._strip
        self._cursor = slice(0, 0)

    def _for_a_moment(self, instant: Segment) -> Segment:
        start = min(instant.start, self._duration - INSTANT_S)
        return replace(instant, start=start, end=start + INSTANT_S)

    def drawn_on(self, pictures: Iterable[TimedPixels]) -> Iterator[TimedPixels]:
        """Yields each picture with its overlay, in the same array each time."""
        tags: list[Tag] = []
        drawn_for = None
        for pixels, since, until in pictures:
            for start, end in itertools.pairwise(self._instants(since, until)):
                change = bisect.bisect_right(self._changes, (start + end) / 2) - 1
                self._boxes = dict(self._boxes_at((start + end) / 2))
                if (change, self._boxes) != drawn_for:
                    current = self._current.get(self._changes[change], []) if change >= 0 else []
                    tags, drawn_for = list(self._tags(current)), (change, self._boxes)
                self._draw(pixels, tags)
                self._move_cursor(start)
                yield self._canvas, start, end

    def _boxes_at(self, time: float) -> Iterator[tuple[str | None, Box]]:
        for region in self._regions:
            box = region.tracks[0].box_at(time) if region.tracks else np.array(region.box)
            if box is not None:
                corners = (self._scale * [box[:2], box[:2] + box[2:]]).clip(0, self._size)
                left, top, right, bottom = corners.round().astype(int).ravel().tolist()
                if left < right and top < bottom:
                    yield region.name, (left + self._margin, top, right + self._margin, bottom)

    def _instants(self, since: float, until: float) -> list[float]:
        """Where a picture is held, as in a time-lapse or a gap, the labels and the cursor go on."""
        if until - since <= 2 * HELD_FRAME_S:
            return [since, until]
        step = max(HELD_FRAME_S, self._duration / self._width)
        steps = np.linspace(since, until, max(int((until - since) / step), 1) + 1).tolist()
        first, last = (bisect.bisect_right(self._changes, time) for time in (since, until))
        return sorted({*steps, *self._changes[first:last]})

    def _draw(self, pixels: Pixels, tags: list[Tag]) -> None:
        picture = self._canvas[: self._height]
        if self._margin:
            picture[:] = 0
        picture[:, self._margin : self._margin + pixels.shape[1]] = pixels
        for left, top, right, bottom in self._boxes.values():
            for colour, thickness in ((DARK, self._line + 1), (WHITE, self._line - 1)):
                cv2.rectangle(picture, (left, top), (right - 1, bottom - 1), colour, thickness)
        for tag, left, top in tags:
            place = picture[top : top + tag.shape[0], left : left + tag.shape[1]]
            place[:] = tag[: place.shape[0], : place.shape[1]]

    def _move_cursor(self, time: float) -> None:
        left, top, right, bottom = self._axes
        strip = self._canvas[self._height :]
        strip[:, self._cursor] = self._strip[:, self._cursor]
        x = round(left + (right - left) * min(time / self._duration, 1)) - self._line // 2
        self._cursor = slice(max(x - 1, 0), x + self._line + 1)
        strip[top:bottom, self._cursor] = WHITE
        strip[top:bottom, x : x + self._line] = DARK

    def _tags(self, segments: list[Segment]) -> Iterator[Tag]:
        """A region's name and labels go down from its top, and all other labels from the bottom."""
        lines: dict[str | None, list[Line]] = defaultdict(list)
        elsewhere: list[Line] = []
        for segment in _best_first(segments):
            is_mark = segment in self._marks
            is_placed = segment.subject in self._boxes and not is_mark
            text = (replace(segment, subject=None) if is_placed else segment).caption
            score = "" if segment.score in (None, 1) else f"  {segment.score:.2f}"
            index = ethogram.MOST_LABELS if is_mark else self._palette.index(segment.label)
            line = text, score, self._palette.colour(index)
            (lines[segment.subject] if is_placed else elsewhere).append(line)
        for name, box in self._boxes.items():
            heading: list[Line] = [(name, "", None)] if name else []
            if name in self._actors:  # whose tags would hide it, so they stand beside it
                box = box[2], box[1], box[2], self._height
            yield from self._stack(heading + lines[name], box, from_top=True)
        whole = 0, 0, self._width, self._height
        yield from self._stack(elsewhere, whole, from_top=not self._boxes)

    def _stack(self, lines: list[Line], box: Box, from_top: bool) -> Iterator[Tag]:
        left, top, right, bottom = box
        gap, pitch = 2 * self._line, round(1.6 * self._letters) + self._line
        # In a small region, the tags spill over, since they would otherwise say nothing.
        most = min(max((bottom - top - gap) // pitch, 3), MOST_TAGS)
        widest = (
            min(max(right - left, (12 if left < right else 24) * self._letters), self._width)
            - 2 * gap
        )
        if len(lines) > most:
            lines = [
                *lines[: most - 1],
                (f"and {len(lines) - most + 1:,} more", "", ethogram.OTHERS),
            ]
        lowest = self._height - gap - len(lines) * pitch
        first = max(min(top + gap, lowest) if from_top else lowest, 0)
        for index, line in enumerate(lines):
            tag = self._tag(*line, widest)
            yield tag, min(left + gap, self._width - tag.shape[1]), first + index * pitch

    def _rendered_strip(self, video: VideoTimeline) -> tuple[Pixels, Box]:
        """The video's ethogram, and the box in it over which the cursor moves."""
        rows = ethogram.rows_of(video)
        rows, more = rows[:MOST_ROWS], len(rows[MOST_ROWS:])
        # The letters have 10 points, and are a little smaller than those of the tags.
        dpi = 7.2 * min(0.8 * self._letters, self._width / 42)
        inches = 0.34 + (0.36 if len(rows) == 1 else 0.22 * len(rows)) + 0.2 * bool(more)
        sheet = Figure((self._width / dpi, inches), dpi, layout="constrained")
        canvas, axes = FigureCanvasAgg(sheet), sheet.subplots()
        rows = [replace(row, name=shortened(row.name, 16)) for row in rows]
        keys = ethogram.plot(axes, rows, self._palette, self._duration, self._legible)
        axes.set_xlabel(f"Not shown: {counted(more, 'more subject')}" if more else "")
        ethogram.add_legend(sheet, keys)
        canvas.draw()
        pixels = np.asarray(canvas.buffer_rgba())[:, : self._width, :3]
        left, low, right, high = map(round, axes.bbox.extents)
        box = left, max(len(pixels) - high - self._line, 0), right, len(pixels) - low
        # H.264 needs an even height.
        spare = (0, len(pixels) % 2), (0, self._width - pixels.shape[1]), (0, 0)
        return np.pad(pixels, spare, constant_values=255), box


def _best_first(segments: Iterable[Segment]) -> list[Segment]:
    """Of those with the same caption, only the best."""
    best: dict[str, Segment] = {}
    for segment in sorted(segments, key=lambda s: (-s.rank, s.caption)):
        best.setdefault(segment.caption, segment)
    return list(best.values())


def rendered_tag(
    letters: int, legible: figure.Legible, text: str, score: str, colour: str | None, widest: int
) -> Pixels:
    """White on dark beside the label's colour, or else dark on white.

    matplotlib draws the text, since it shapes any script and falls back from font to font.
    """
    font, height = FontProperties(size=letters), round(1.6 * letters)
    padding, swatch = letters // 3, round(0.7 * letters) if colour else 0
    renderer, whole = RendererAgg(widest, height, 72), legible(text)
    for length in range(min(len(whole), LONGEST_TAG), 0, -1):
        text = shortened(whole, length) + score
        width = renderer.get_text_width_height_descent(text, font, False)[0]
        if (width := round(width) + swatch + 2 * padding) <= widest:
            break
    pen = renderer.new_gc()
    renderer.draw_text(pen, swatch + padding, round(1.15 * letters), text, font, 0)
    ink = np.asarray(renderer.buffer_rgba())[:, :width, 3:] / 255
    front, back = (WHITE, DARK) if colour else (DARK, WHITE)
    tag = (ink * front + (1 - ink) * back).astype(np.uint8)
    tag[:, :swatch] = np.multiply(to_rgb(colour or "w"), 255)
    return tag
