"""Writes per-frame tables. A frame belongs to a segment if the frame's middle lies in it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Container
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from actdet.errors import ActdetError, InputError, UsageError
from actdet.formats.format import Output
from actdet.formats.frames import projects
from actdet.formats.frames.header import BACKGROUND, FRAME, UNLABELLED, title_of
from actdet.formats.reading import Remarks
from actdet.formats.sheets import sheet
from actdet.support.arrays import Flags, Integers
from actdet.support.files import MAX_TEXT_BYTES, encoded
from actdet.support.outputs import Content
from actdet.support.text import listed
from actdet.timeline import Span, Timeline, VideoTimeline, spans_of, within

if TYPE_CHECKING:
    from actdet.video.frame_clock import FrameClock

ROWS_AT_ONCE = 50_000


def write(timeline: Timeline, output: Output) -> dict[Path, Content]:
    return _tables(timeline, output, FRAME, _titles(timeline))


def write_for_project(timeline: Timeline, output: Output) -> dict[Path, Content]:
    """DeepEthogram knows its classes by position, and takes any column with a title for one."""
    files, titles = [output.path, *output.videos.values()], _titles(timeline)
    if classes := projects.deepethogram_classes(files):
        if foreign := set(titles) - set(classes):
            raise ActdetError(
                f"{output.path}: the DeepEthogram project has no class {listed(foreign)}, only "
                f"{listed(classes, 20)}. Add it there, or rename it in the labels."
            )
    elif not (classes := projects.simba_classifiers(files)):
        raise UsageError(
            f"{output.path}: takes its columns from a DeepEthogram or SimBA project. Write it "
            "inside the project's folder, or name the project's videos in --videos."
        )
    unsought = set(classes) - set(titles) if timeline.made_by.labels else set()
    return _tables(timeline, output, "", list(dict.fromkeys(classes + titles)), unsought)


def _tables(
    timeline: Timeline, output: Output, index: str, titles: list[str], unsought: Container[str] = ()
) -> dict[Path, Content]:
    """A table for each video, made only as it is written, since a day takes some 50 MB."""
    if not timeline.videos:
        raise ActdetError(f"{output.path}: a per-frame table needs a video, and there is none.")
    header = sheet.for_excel(sheet.render([[index, BACKGROUND, *titles]]))
    unlabelled = [column for column, title in enumerate(titles, 1) if title in unsought]
    remarks, tables = Remarks(), dict[Path, Content]()
    for name, file in output.files.items():
        video = timeline.videos[name]
        clock = _clock(name, video, output, remarks)
        if clock.count * (len(str(clock.count)) + 2 * len(titles) + 3) > MAX_TEXT_BYTES:
            raise ActdetError(
                f"{name}: its per-frame table would be over the limit of 1 GiB. Check its times, "
                "or write fewer rows a second with `actdet convert --label-rate`."
            )
        observed = clock.frames_before(np.array(video.observed, float).reshape(-1, 2))
        by_title = _frame_ranges(name, video, clock, remarks)
        columns = [np.array(by_title[title], int).reshape(-1, 2) for title in titles]
        tables[file] = partial(_write_table, header, clock.count, observed, columns, unlabelled)
    remarks.log(output.path)
    return tables


def _titles(timeline: Timeline) -> list[str]:
    """The behaviours' columns, with all that a detector sought, so that its runs have the same."""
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
            clock = clock_of(file, video.read_as)
        except InputError as error:
            cause = f"the video gives no rate: {error}"
        else:
            if not rate:
                return clock
            duration = clock.duration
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


def _frame_ranges(
    name: str, video: VideoTimeline, clock: "FrameClock", remarks: Remarks
) -> dict[str, list[Span]]:
    """The segments of each column, as their first frame and the frame after their last."""
    coded = video.observed
    spans = spans_of(video.segments)
    frames = clock.frames_before(spans)
    # An instant gets the frame that shows it.
    are_instants = (spans[:, 0] == spans[:, 1]) & (spans[:, 0] <= clock.duration)
    shown = np.clip(frames[:, 0] - (clock.starts(frames[:, 0]) > spans[:, 0]), 0, clock.count - 1)
    frames[are_instants] = (shown[:, None] + [0, 1])[are_instants]
    ranges = zip(frames.tolist(), video.segments, strict=True)
    by_title: dict[str, list[Span]] = defaultdict(list)
    reached: dict[str, int] = {}
    end = clock.duration + 1 / clock.rate
    for (first, stop), segment in sorted(ranges, key=lambda pair: pair[0][0]):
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
    return by_title


def _write_table(
    header: str,
    count: int,
    observed: Integers,
    columns: list[Integers],
    unlabelled: list[int],
    file: Path,
) -> None:
    """Writes the rows in blocks. Between two edges of any range, they differ only in the frame."""
    steps = [*range(0, count, ROWS_AT_ONCE), count]
    edges = np.unique(np.concatenate([steps, observed, *columns], axis=None))
    states = np.zeros((len(edges) - 1, 1 + len(columns)), np.int8)
    for column, ranges in enumerate(columns, 1):
        states[:, column] = _are_inside(edges[:-1], ranges)
    states[:, 0] = ~states.any(axis=1)
    states[:, unlabelled] = UNLABELLED
    states[~_are_inside(edges[:-1], observed)] = UNLABELLED
    with file.open("wb") as table:
        table.write(encoded(header))
        for (first, stop), row in zip(itertools.pairwise(edges.tolist()), states, strict=True):
            cells = "".join(f",{state}" for state in row.tolist()) + "\n"
            table.write((cells.join(map(str, range(first, stop))) + cells).encode())


def _are_inside(frames: Integers, ranges: Integers) -> Flags:
    begun, ended = (np.searchsorted(np.sort(edges), frames, "right") for edges in ranges.T)
    return begun > ended
