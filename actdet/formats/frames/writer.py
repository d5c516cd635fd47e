"""Writes per-frame tables. A frame belongs to a segment if the frame's middle lies in it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from actdet.errors import ActdetError, InputError, UsageError
from actdet.formats.format import Output
from actdet.formats.frames.header import BACKGROUND, FRAME, UNLABELLED, title_of
from actdet.formats.read_options import check_rate
from actdet.formats.reading import Remarks
from actdet.formats.sheets import sheet
from actdet.support.arrays import Flags, Integers
from actdet.support.files import MAX_TEXT_BYTES, encoded
from actdet.support.outputs import Content
from actdet.timeline import Span, Timeline, VideoTimeline, spans_of, within

if TYPE_CHECKING:
    from actdet.video.frame_clock import FrameClock

ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class _FrameRanges:
    """A video's spans, each as its first frame and the frame after its last."""

    count: int
    observed: Integers
    by_title: dict[str, Integers]


def write(timeline: Timeline, output: Output) -> dict[Path, Content]:
    """Each table is made only as it is written, since a day of video takes some 50 MB."""
    check_rate(output.rate)
    if not timeline.videos:
        raise ActdetError(f"{output.path}: a per-frame table needs a video, and there is none.")
    titles, remarks, tables = _titles(timeline), Remarks(), dict[Path, Content]()
    for name, file in output.files.items():
        video = timeline.videos[name]
        clock = _clock(name, video, output, remarks)
        _check_size(name, clock.count, len(titles))
        tables[file] = partial(_write_table, _frame_ranges(name, video, clock, remarks), titles)
    remarks.log(output.path)
    return tables


def _titles(timeline: Timeline) -> list[str]:
    """A detector's labels get columns even if none was found, so that its runs have the same."""
    lanes = {(segment.label, segment.subject) for _, segment in timeline.rows()}
    if timeline.made_by.labels and (sought := timeline.sought_labels):
        regions = {region.name for video in timeline.videos.values() for region in video.regions}
        subjects = regions | {subject for _, subject in lanes} or {None}
        lanes |= set(itertools.product(sought, subjects))
    return sorted({title_of(*lane) for lane in lanes})


def _clock(name: str, video: VideoTimeline, output: Output, remarks: Remarks) -> "FrameClock":
    from actdet.video.frame_clock import FrameClock, clock_of  # PyAV is slow to import

    rate, duration = output.rate, video.duration
    cause = f"{name} is not at hand to give their rate."
    if not (rate and duration) and (file := output.videos.get(name)):
        try:
            own = clock_of(file, video.fps)
        except InputError as error:
            cause = f"the video gives no rate: {error}"
        else:
            if not rate:
                return own
            duration = own.duration
    if not (rate := rate or video.fps):
        raise UsageError(
            f"A per-frame table counts frames, and {cause} "
            "State it with `actdet convert --label-rate`."
        )
    if not duration:
        spans = [*spans_of(video.segments), *(video.coded or ()), *video.lost]
        duration = max((time for span in spans for time in span if time < math.inf), default=0)
        remarks.add("ended {} at the last label, as the video's length is unknown", "table", name)
    return FrameClock(rate, max(round(min(duration * rate, MAX_TEXT_BYTES)), 1))


def _check_size(name: str, rows: int, labels: int) -> None:
    if rows * (len(str(rows)) + 2 * labels + 3) > MAX_TEXT_BYTES:
        raise ActdetError(
            f"{name}: its per-frame table would be over the limit of 1 GiB. Check its times, or "
            "write fewer rows a second with `actdet convert --label-rate`."
        )


def _frame_ranges(
    name: str, video: VideoTimeline, clock: "FrameClock", remarks: Remarks
) -> _FrameRanges:
    coded = video.observed
    observed = clock.frames_before(np.array(coded, float).reshape(-1, 2))
    ranges = clock.frames_before(spans_of(video.segments)).tolist()
    by_title: dict[str, list[Span]] = defaultdict(list)
    reached: dict[str, int] = {}
    end = clock.duration + 1 / clock.rate
    for (first, stop), segment in sorted(zip(ranges, video.segments, strict=True), key=_first):
        title = title_of(segment.label, segment.subject)
        where = f"{name} at {segment.start:g} s"
        if first < stop and not within([segment], coded):
            remarks.add("left out {} where nothing was coded or readable", "segment", where)
        elif segment.end > end:
            remarks.add("cut {} at the end of the video", "segment", where)
        elif first == stop:
            remarks.add("left out {} in which no frame has its middle", "segment", where)
        if first < stop:
            if first <= reached.get(title, -1):
                remarks.add("joined {} to the one before, with no frame between", "segment", where)
            reached[title] = max(stop, reached.get(title, 0))
            by_title[title].append((first, stop))
    if video.ambiguous or any(segment.modifier for segment in video.segments):
        remarks.add("left out the modifiers and ambiguous spans of {}", "video", name)
    return _FrameRanges(clock.count, observed, {k: np.array(v) for k, v in by_title.items()})


def _first(pair: tuple[list[int], object]) -> int:
    return pair[0][0]


def _write_table(ranges: _FrameRanges, titles: Sequence[str], file: Path) -> None:
    """Between two edges of any range, rows differ only in their frame."""
    all_ranges = [ranges.observed, *ranges.by_title.values()]
    steps = [*range(0, ranges.count, ROWS_AT_ONCE), ranges.count]
    edges = np.unique(np.concatenate([steps, *(spans.ravel() for spans in all_ranges)]))
    states = np.zeros((len(edges) - 1, 1 + len(titles)), np.int8)
    for column, title in enumerate(titles, 1):
        if title in ranges.by_title:
            states[:, column] = _are_inside(edges[:-1], ranges.by_title[title])
    states[:, 0] = ~states.any(axis=1)
    states[~_are_inside(edges[:-1], ranges.observed)] = UNLABELLED
    with file.open("wb") as table:
        table.write(encoded(sheet.render([[FRAME, BACKGROUND, *titles]])))
        for (first, stop), row in zip(itertools.pairwise(edges.tolist()), states, strict=True):
            cells = "".join(f",{state}" for state in row.tolist()) + "\n"
            table.write((cells.join(map(str, range(first, stop))) + cells).encode())


def _are_inside(frames: Integers, ranges: Integers) -> Flags:
    begun, ended = (np.searchsorted(np.sort(edges), frames, "right") for edges in ranges.T)
    return begun > ended
