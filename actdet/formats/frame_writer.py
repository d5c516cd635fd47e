"""Writes per-frame tables. A frame belongs to a segment if the frame's middle lies in it."""

import io
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actdet.errors import ActdetError, InputError, UsageError
from actdet.formats import media, sheet
from actdet.formats.frame_clock import FrameClock, clock_of, videos_named
from actdet.formats.frame_header import BACKGROUND, FRAME, UNLABELLED, title_of
from actdet.formats.read_options import Remarks, check_rate
from actdet.inputs import FEATURE_SUFFIXES
from actdet.support.arrays import Flags, Integers
from actdet.support.files import MAX_TEXT_BYTES, encoded, fingerprint_if_readable
from actdet.timeline import Span, Timeline, VideoTimeline, spans_of, within

ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class _FrameRanges:
    """A video's spans, each as its first frame and the frame after its last."""

    count: int
    observed: Integers
    by_title: dict[str, Integers]


class Tables(Mapping[Path, bytes]):
    """Each file's content, made only when it is needed, since a day of video takes some 50 MB."""

    def __init__(
        self, timeline: Timeline, names: Mapping[Path, str], output: Path, rate: float | None
    ) -> None:
        check_rate(rate)
        if not timeline.videos:
            raise ActdetError(f"{output}: a per-frame table needs a video, and there is none.")
        self._titles, self._ranges, remarks = _titles(timeline), {}, Remarks()
        for file, name in names.items():
            video = timeline.videos[name]
            clock = _clock(name, video, rate, output.parent, remarks)
            _check_size(name, clock.count, len(self._titles))
            self._ranges[file] = _frame_ranges(name, video, clock, remarks)
        remarks.log(output)

    def __getitem__(self, file: Path) -> bytes:
        return _render(self._ranges[file], self._titles)

    def __contains__(self, file: object) -> bool:
        return file in self._ranges

    def __iter__(self) -> Iterator[Path]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)


def _titles(timeline: Timeline) -> list[str]:
    """A detector's labels get columns even if none was found, so that its runs have the same."""
    lanes = {(segment.label, segment.subject) for _, segment in timeline.rows()}
    if timeline.made_by.labels and (sought := timeline.sought_labels):
        regions = {region.name for video in timeline.videos.values() for region in video.regions}
        subjects = regions | {subject for _, subject in lanes} or {None}
        lanes |= set(itertools.product(sought, subjects))
    return sorted({title_of(*lane) for lane in lanes})


def _clock(
    name: str, video: VideoTimeline, rate: float | None, folder: Path, remarks: Remarks
) -> FrameClock:
    duration, cause = video.duration, f"{name} is not at hand to give their rate."
    if not (rate and duration) and (file := _file_of(name, video, folder)):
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


def _file_of(name: str, video: VideoTimeline, folder: Path) -> Path | None:
    if video.path:
        found = [Path(file) for file in [media.local_path(video.path, Path())] if file]
    else:
        found = list(videos_named(media.name_of(name), [Path(), folder]))
    videos = (file for file in found if file.suffix.lower() not in FEATURE_SUFFIXES)
    return next(
        (f for f in videos if video.fingerprint in (None, fingerprint_if_readable(f))), None
    )


def _check_size(name: str, rows: int, labels: int) -> None:
    if rows * (len(str(rows)) + 2 * labels + 3) > MAX_TEXT_BYTES:
        raise ActdetError(
            f"{name}: its per-frame table would be over the limit of 1 GiB. Check its times, or "
            "write fewer rows a second with `actdet convert --label-rate`."
        )


def _frame_ranges(
    name: str, video: VideoTimeline, clock: FrameClock, remarks: Remarks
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


def _render(ranges: _FrameRanges, titles: Sequence[str]) -> bytes:
    """Between two edges of any range, rows differ only in their frame."""
    all_ranges = [ranges.observed, *ranges.by_title.values()]
    steps = [*range(0, ranges.count, ROWS_AT_ONCE), ranges.count]
    edges = np.unique(np.concatenate([steps, *(own.ravel() for own in all_ranges)]))
    states = np.zeros((len(edges) - 1, 1 + len(titles)), np.int8)
    for column, title in enumerate(titles, 1):
        if title in ranges.by_title:
            states[:, column] = _are_inside(edges[:-1], ranges.by_title[title])
    states[:, 0] = ~states.any(axis=1)
    states[~_are_inside(edges[:-1], ranges.observed)] = UNLABELLED
    content = io.BytesIO()
    content.write(encoded(sheet.render([[FRAME, BACKGROUND, *titles]])))
    for (first, stop), row in zip(itertools.pairwise(edges.tolist()), states, strict=True):
        cells = "".join(f",{state}" for state in row.tolist()) + "\n"
        content.write((cells.join(map(str, range(first, stop))) + cells).encode())
    return content.getvalue()


def _are_inside(frames: Integers, ranges: Integers) -> Flags:
    begun, ended = (np.searchsorted(np.sort(edges), frames, "right") for edges in ranges.T)
    return begun > ended
