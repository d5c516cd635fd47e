"""Reads a per-frame table, as DeepEthogram and SimBA keep them: a 0/1 column for each label."""

import csv
import itertools
import math
import re
from array import array
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np

from actdet.errors import InputError, UsageError
from actdet.formats import fields, media
from actdet.formats.frames.header import (
    ABSENT,
    BLANK,
    INVALID,
    PRESENT,
    Header,
    frame_number,
    label_and_subject,
    state_of,
)
from actdet.formats.reading import NotLabelsError, Reading, Remarks
from actdet.formats.table import row_in
from actdet.sources import Source, file_of
from actdet.support.arrays import Flags, Floats, Integers
from actdet.support.text import counted, shortened, tidy
from actdet.timeline import MadeBy, Segment, Timeline, VideoTimeline

if TYPE_CHECKING:
    from actdet.video.frame_clock import FrameClock

SPARE_FRAMES = 3  # programs differ by a few frames in how many they find in a video
LAST_FRAME = 10**9  # over a year at 30 a second
TYPO_SHARE = 0.1  # a column with more cells than this that are not 0 or 1 measures something else

_SUFFIX = re.compile(
    r"(?<=.)(\.frames|_labels|_predictions|_targets_inserted|_machine_results)"
    r"( ?\(\d+\)|\.\d+)?$",  # a numbered copy is of the same video
    re.IGNORECASE,
)
# From the table's folder. SimBA has its tables in `csv/<step>/`, and `videos/` beside `csv/`.
_VIDEO_FOLDERS = (".", "videos", "../videos", "../../videos", "..")


@dataclass(frozen=True)
class _Runs:
    """Rows of consecutive frames that say the same. A day has millions of rows, but few runs."""

    first: Integers  # frame
    stop: Integers
    row: Integers  # of the first frame
    states: Integers  # runs × columns
    probabilities: Floats  # runs × columns: the sum over the run's frames
    invalid: dict[int, tuple[int, str]]  # the row and the text of a column's first invalid cell


def parse(header: Header, reading: Reading) -> Timeline:
    path, place = reading.path, row_in(reading.path, header.sheet)
    remarks, runs = reading.remarks, _runs(header, place)
    columns = _behaviours(header, runs, place, remarks)
    is_coded = _coded(runs, list(columns.values()) or [0], remarks)
    first, stop = runs.first, runs.stop
    is_unbroken = bool((first[1:] == stop[:-1]).all())
    if is_unbroken and first[0] == 1:
        remarks.add("counted from 1 in {} without a frame 0", "table", path.name)
        first, stop = first - 1, stop - 1
    is_whole = is_unbroken and first[0] == 0

    suffix = _SUFFIX.search(path.stem)
    kind, stem = (suffix[1].lower(), path.stem[: suffix.start()]) if suffix else ("", path.stem)
    name = unquote(stem) if kind == ".frames" else stem
    clock, video = _clock([path.stem, name], int(stop[-1]), is_whole, reading)
    starts, ends = clock.starts(first).tolist(), clock.starts(stop).tolist()
    if video.duration is None and is_whole:
        video.duration = ends[-1]
    video.coded = [(starts[a], ends[b - 1]) for a, b in _bouts(runs, is_coded)]
    for title, column in columns.items():
        label, subject = label_and_subject(title)
        is_scored = header.behaviours[column] in header.probabilities
        for a, b in _bouts(runs, runs.states[:, column] == PRESENT):
            total = runs.probabilities[a:b, column].sum() if is_scored else math.nan
            score = None if math.isnan(total) else round(float(total / (stop[b - 1] - first[a])), 5)
            span, row = (starts[a], ends[b - 1]), f"{place} {runs.row[a]}"
            video.segments.append(Segment(label, *span, score, subject=subject, place=row))
    video.segments.sort(key=lambda segment: segment.start)

    is_predicted = header.probabilities or kind in ("_predictions", "_machine_results")
    labels = sorted({label_and_subject(title)[0] for title in columns})
    made_by = MadeBy(kind="per-frame table", labels=labels) if is_predicted else MadeBy()
    video.stated_path = str(path.resolve().parent / stem)
    return Timeline({tidy(name): video}, made_by)


def _runs(header: Header, place: str) -> _Runs:
    # Without any behaviour, the background still shows which frames were labelled.
    positions = header.behaviours or [header.background or 0]
    pick, width, frame_at = itemgetter(*positions), len(header.titles), header.frame
    scored = [(positions.index(at), other) for at, other in header.probabilities.items()]
    first, stop, rows, states, sums = array("q"), array("q"), array("q"), array("b"), array("d")
    invalid: dict[int, tuple[int, str]] = {}
    previous, expected, empty_row, number = None, 0, 0, header.row
    numbered = itertools.islice(enumerate(header.rows(header.row), 1), header.row, None)
    try:
        for number, cells in numbered:
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise InputError(f"{place} {number}: it has more cells than the header.")
                if not cells:
                    continue
                cells = (cells + [""] * width)[:width]
            values = pick(cells)
            # Nearly all rows continue a run, and need no more than this test.
            if values != previous or (frame_at is not None and cells[frame_at] != str(expected)):
                if not "".join(cells).strip():
                    empty_row, previous = number, None
                    continue
                # Files that were concatenated repeat the header.
                is_text = state_of(cells[positions[0]]) == INVALID
                if is_text and list(map(tidy, cells)) == header.titles:
                    continue
                if frame_at is None and empty_row:
                    raise InputError(
                        f"{place} {empty_row}: is empty, and may or may not be a frame. Remove "
                        "it, or number the frames in a column named frame."
                    )
                frame = expected if frame_at is None else _frame(cells[frame_at], place, number)
                if values != previous or frame != expected:
                    stop.append(expected)
                    first.append(frame)
                    rows.append(number)
                    for column, at in enumerate(positions):
                        states.append(state := state_of(cells[at]))
                        if state == INVALID:
                            invalid.setdefault(column, (number, cells[at]))
                    sums.extend([0.0] * len(positions) if scored else ())
                    previous, expected = values, frame
            expected += 1
            for column, at in scored:
                value = fields.optional_number(cells[at].replace(",", "."))
                sums[column - len(positions)] += math.nan if value is None else value
    except csv.Error as error:
        raise InputError(f"{place} {number + 1}: has a quote out of place.") from error
    if not first:
        raise NotLabelsError(f"{place} {header.row}: no frames follow this header.")
    stop.append(expected)
    order = np.argsort(first, kind="stable")
    by_run = (np.array(values).reshape(len(first), -1)[order] for values in (states, sums))
    spans = np.array([first, stop[1:], rows])[:, order]
    runs = _Runs(spans[0], spans[1], spans[2], next(by_run), next(by_run), invalid)
    if len(again := np.flatnonzero(runs.first[1:] < runs.stop[:-1]) + 1):
        raise InputError(
            f"{place} {runs.row[again[0]]}: frame {runs.first[again[0]]} has another row too. "
            "Give each video its own file, and each subject columns such as `Ann: walk`."
        )
    return runs


def _frame(cell: str, place: str, number: int) -> int:
    if (frame := frame_number(cell)) is None or not 0 <= frame <= LAST_FRAME:
        raise InputError(
            f"{place} {number}: the frame is {shortened(cell, 40)!r}, not a whole number from 0 "
            f"to {LAST_FRAME:,}."
        )
    return frame


def _behaviours(header: Header, runs: _Runs, place: str, remarks: Remarks) -> dict[str, int]:
    """Each behaviour's title with its column in `runs`, now that all the rows are known."""
    lengths, kept = runs.stop - runs.first, dict[str, int]()
    is_begun = (runs.states >= ABSENT).any()
    for column, at in enumerate(header.behaviours):
        title, states = header.titles[at], runs.states[:, column]
        if column in runs.invalid:
            wrong, filled = lengths[states == INVALID].sum(), lengths[states != BLANK].sum()
            if wrong < filled and wrong <= max(1, TYPO_SHARE * filled):
                row, cell = runs.invalid[column]
                raise InputError(
                    f"{place} {row}: {title} is {shortened(cell, 40)!r}, not 1, 0 or -1. Correct "
                    "it, or remove the column if it is no behaviour."
                )
            if header.follows_features:
                kept.clear()
        elif title in kept:
            raise InputError(f"{place} {header.row}: has the column {title} twice. Remove one.")
        # DeepEthogram fills the column of a behaviour that was added later with -1.
        elif is_begun and (states < ABSENT).all():
            remarks.add("left out {} in which no frame is labelled", "column", title)
            kept[title] = -1
        else:
            kept[title] = column
    if not kept and (header.behaviours or header.background is None):
        raise NotLabelsError(f"{place} {header.row}: has no column of only 0 and 1.")
    others = [
        title
        for at, title in enumerate(header.titles)
        if at not in (header.frame, header.background, *header.probabilities.values())
        and title
        and not (title in kept and at in header.behaviours)
    ]
    for title in others:
        remarks.add("left out {} without a behaviour", "column", title)
    for title in kept if others else ():
        remarks.add("read {} as behaviour", "column", title, 20)
    return {title: column for title, column in kept.items() if column >= 0}


def _coded(runs: _Runs, columns: list[int], remarks: Remarks) -> Flags:
    """Which runs count as coded: those that say something of every behaviour."""
    states = runs.states[:, columns]
    is_known = states >= ABSENT
    if (states == BLANK).any() and (states == PRESENT).any() and not (states == ABSENT).any():
        remarks.add("read empty cells as 0 in {} without any 0", "table", "only 1 is filled in")
        is_known |= states == BLANK
    is_coded: Flags = np.logical_and.reduce(is_known, axis=1)
    for a, _ in _bouts(runs, is_known.any(axis=1) & ~is_coded):
        sentence = "counted {} as not coded, since some behaviours are empty or -1 there"
        remarks.add(sentence, "span", f"from row {runs.row[a]}")
    for row in runs.row[1:][runs.first[1:] > runs.stop[:-1]]:
        remarks.add("counted {} between frame numbers as not coded", "gap", f"row {row}")
    return is_coded


def _bouts(runs: _Runs, chosen: Flags) -> list[tuple[int, int]]:
    """The ranges of chosen runs that follow each other without a gap."""
    is_joined = chosen[1:] & chosen[:-1] & (runs.first[1:] == runs.stop[:-1])
    firsts = np.flatnonzero(chosen & ~np.append(False, is_joined))
    lasts = np.flatnonzero(chosen & ~np.append(is_joined, False))
    return list(zip(firsts.tolist(), (lasts + 1).tolist(), strict=True))


def _clock(
    names: list[str], count: int, is_whole: bool, reading: Reading
) -> tuple["FrameClock", VideoTimeline]:
    """The times of the table's `count` frames, and empty labels for its video.

    A table that `is_whole` leaves out no frames, so one that is too short may have another rate.
    """
    from actdet.video.frame_clock import FrameClock, clock_of  # PyAV is slow to import

    path = reading.path
    folders = [(path.absolute().parent / folder).resolve() for folder in _VIDEO_FOLDERS]
    files = (file_of(Source(media.base_name(name)), folders) for name in dict.fromkeys(names))
    file = next(filter(None, files), None)
    rate = reading.stated_rate()
    clock, hint = None, f" Or put the video {names[-1]} in the same folder."
    try:
        clock = clock_of(file) if file else None
    except InputError as error:
        hint = f" Its video gives none: {error}"
    if clock is None:
        return FrameClock(reading.frames_a_second(hint), count), VideoTimeline()

    video = VideoTimeline(path=str(file), duration=clock.duration)
    fits = (abs(count - clock.count) if is_whole else count - clock.count) <= SPARE_FRAMES
    if fits and (rate is None or reading.options.rate_is_for_output):
        return clock, video
    frames = f"{counted(clock.count, 'frame')} in {clock.duration:g} s"
    if rate is None:
        raise UsageError(
            f"{path}: has {counted(count, 'frame')}, but {file} has {frames}. If it is the right "
            "video, state the table's rows a second with --label-rate: "
            + (f"{clock.rate:g} if only the start was coded, or " if count < clock.count else "")
            + f"{count / clock.duration:g} if the rows span the whole video."
        )
    stated, every = FrameClock(rate, count), np.linspace(0, count, 1000).astype(int)
    # A row may be a frame of the video, or the rows may sample all of it at another rate.
    are_frames = abs(clock.starts(every) - stated.starts(every)).max() <= 1 / rate
    spans_it = abs(stated.duration - clock.duration) <= SPARE_FRAMES / min(rate, clock.rate)
    if not (are_frames if count == clock.count else spans_it):
        uneven = " at a varying rate" * (clock.edges is not None)
        where = f"{counted(count, 'row')} in {stated.duration:g} s, but {file} has {frames}{uneven}"
        reading.remarks.add("read {} at --label-rate, unlike the video", "table", where)
        video.duration = None
    return stated, video
