"""A timeline in the terminal: a bar per label across the video's length, above the segments."""

import shutil
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from rich.cells import cell_len, set_cell_size

from actdet.cli.console import print_table
from actdet.support.text import clock_time, counted, printable
from actdet.timeline import (
    NEAR_MISSES,
    UNKNOWN,
    Segment,
    Span,
    Timeline,
    VideoTimeline,
    intersections,
    merged,
)

MAX_WIDTH, MAX_LABEL_WIDTH = 120, 26
MAX_BARS, MAX_SEGMENTS = 12, 30  # of one video
MAX_VIDEOS_IN_DETAIL, MAX_VIDEOS = 5, 30
BEST_MOMENTS = 10
EMPTY, PART, FULL, LOST = "·▄█?"


def print_timeline(timeline: Timeline) -> None:
    width = min(max(shutil.get_terminal_size().columns, 40), MAX_WIDTH)
    if top := timeline.made_by.top:
        _print_moments(f"{counted(len(timeline.videos), 'video')}:", timeline.best(top), width)
    elif len(timeline.videos) > MAX_VIDEOS_IN_DETAIL:
        _print_batch(timeline, width)
        # Unknown actions would crowd out the named ones.
        rows = [row for row in timeline.rows() if row[1].label != UNKNOWN] or timeline.rows()
        if rows and timeline.made_by.is_search:
            _print_moments("The best moments (--top N lists more):", rows, width, BEST_MOMENTS)
    else:
        for name, video in timeline.videos.items():
            _print_video(name, video, width)
    misses = [(name, s) for name, video in timeline.videos.items() for s in video.near_misses]
    if misses and not timeline.rows():
        title = f"The nearest misses, under --threshold {timeline.made_by.threshold}:"
        _print_moments(title, misses, width, NEAR_MISSES)
    elif timeline.made_by.is_search and not timeline.rows():
        print("No moment comes close.", flush=True)
    elif not top:
        missing = timeline.sought_labels - timeline.labels
        for phrase in (x for x in timeline.made_by.phrases or () if x in missing):
            print(f"Not found: {printable(phrase)}", flush=True)


def _print_moments(
    title: str, rows: list[tuple[str, Segment]], width: int, count: int | None = None
) -> None:
    """Segments of any videos, best first."""
    best = sorted(rows, key=lambda row: -row[1].rank)[:count]
    print(title if best else f"{title} nothing found")
    table = [
        [f"  {_fitted(name, width // 3, keep_end=True).rstrip()}", *map(str.strip, _row(segment))]
        for name, segment in best
    ]
    if table:
        print_table(["  video", "start", "end", "score", "label"], table, "<>>><")
    print(flush=True)


def _print_video(name: str, video: VideoTimeline, width: int) -> None:
    found = counted(len(video.segments), "segment") if video.segments else "nothing found"
    about = f" ({clock_time(video.duration or 0)}): {found}"
    print(_fitted(name, width - len(about), keep_end=True).rstrip() + about)
    by_label = _by_label(video.segments)
    shown = sorted(
        list(by_label)[:MAX_BARS], key=lambda label: min(s.start for s in by_label[label])
    )
    if shown:
        left = min(max(cell_len(printable(label)) for label in shown), MAX_LABEL_WIDTH, width // 3)
        cells = width - left - 4
        for label in shown:
            print(f"  {_fitted(label, left)}  {_bar(by_label[label], video, cells)}")
        print(" " * (left + 4) + _axis(video.duration or 0, cells))
        _print_rest(len(by_label) - len(shown), "more label")
        rows = list(map(_row, sorted(video.segments[:MAX_SEGMENTS], key=lambda s: s.start)))
        room = width - sum(max(9, *(len(row[i]) for row in rows)) + 2 for i in range(3))
        rows = [[*row[:3], _fitted(row[3], max(room, 10)).rstrip()] for row in rows]
        print_table(["    start", "end", "score", "label"], rows, ">>><")
        _print_rest(len(video.segments) - len(rows), "weaker segment")
    for start, end in video.lost[:MAX_SEGMENTS]:
        print(f"  not readable from {clock_time(start)} to {clock_time(end)}")
    _print_rest(len(video.lost) - MAX_SEGMENTS, "unreadable span")
    print(flush=True)


def _print_batch(timeline: Timeline, width: int) -> None:
    """A bar per video, for those with the most segments, and then the commonest labels."""
    videos, rows = timeline.videos, timeline.rows()
    empty = sum(not video.segments for video in videos.values())
    found = counted(len(rows), "segment")
    rest = f"; nothing found in {empty:,}" if empty else ""
    print(f"{counted(len(videos), 'video')}: {found}{rest}")
    fullest = set(sorted(videos, key=lambda name: -len(videos[name].segments))[:MAX_VIDEOS])
    left = min(max(cell_len(printable(name)) for name in fullest), width // 3)
    right = width // 4
    for name, video in videos.items():
        if name in fullest:
            bar = _bar(video.segments, video, width - left - right - 15)
            length = clock_time(video.duration or 0)[:-2]
            mostly = _fitted(next(iter(_by_label(video.segments)), ""), right)
            print(f"  {_fitted(name, left, keep_end=True)} {length:>8}  {bar}  {mostly}".rstrip())
    _print_rest(len(videos) - len(fullest), "more video")
    by_label = _by_label(segment for _, segment in rows)
    table = [
        [
            f"{len(segments):,}",
            clock_time(sum(s.end - s.start for s in segments)),
            _fitted(label, width - 26).rstrip(),
        ]
        for label, segments in list(by_label.items())[:MAX_BARS]
    ]
    if table:
        print()
        print_table(["  segments", "total", "label"], table, ">><")
        _print_rest(len(by_label) - len(table), "more label")
    print(flush=True)


def _by_label(segments: Iterable[Segment]) -> dict[str, list[Segment]]:
    """The labels, each with any subject, in order of their total duration, weighted by score."""
    grouped, weights = defaultdict(list), defaultdict[str, float](float)
    for segment in segments:
        grouped[str(segment.lane)].append(segment)
        window = segment.widened()
        weights[str(segment.lane)] += segment.rank * (window.end - window.start)
    return dict(sorted(grouped.items(), key=lambda pair: -weights[pair[0]]))


def _bar(segments: list[Segment], video: VideoTimeline, cells: int) -> str:
    """However brief a segment is, it marks a cell."""
    edges = np.linspace(0, video.duration or 1, cells + 1)
    segments = [segment.widened(edges[1] / 100) for segment in segments]
    found, lost = (
        intersections(
            np.column_stack([edges[:-1], edges[1:]]), np.reshape(merged(spans), (-1, 2))
        ).sum(axis=1)
        / edges[1]
        for spans in ([(s.start, s.end) for s in segments], video.lost)
    )
    return "".join(np.select([found >= 0.5, found > 1e-6, lost > 0], [FULL, PART, LOST], EMPTY))


def _axis(duration: float, cells: int) -> str:
    tenths = None if duration < 20 else -2
    start, middle, end = (clock_time(share * duration)[:tenths] for share in (0, 0.5, 1))
    return (start.ljust(cells // 2 - len(middle) // 2) + middle).ljust(cells - len(end)) + end


def _fitted(text: str, width: int, keep_end: bool = False) -> str:
    text = printable(text)
    if cell_len(text) <= width:
        return set_cell_size(text, width)
    if keep_end:  # where the names of files differ
        return "…" + set_cell_size(text[::-1], width - 1)[::-1]
    return set_cell_size(text, width - 1) + "…"


def _print_rest(count: int, noun: str) -> None:
    if count > 0:
        print(f"  and {counted(count, noun)}, in the file")


def _row(segment: Segment) -> list[str]:
    start = _boundary(segment.start, segment.start_interval)
    end = _boundary(segment.end, segment.end_interval)
    return [f"  {start}", end, f"{segment.score:.2f}", str(segment.lane)]


def _boundary(time: float, interval: Span | None) -> str:
    if interval is None:
        return clock_time(time)
    return f"{clock_time(time)} ±{max(time - interval[0], interval[1] - time):.1f}"
