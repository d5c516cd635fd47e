"""When each frame of a video is shown, for tables that have a row for each."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.format import Flags

from actdet.errors import InputError
from actdet.support.arrays import Floats, Integers
from actdet.video import SHORTEST_DELAY_S
from actdet.video.clock import GAP_S, Timebase, display_spans
from actdet.video.opening import open_video
from actdet.video.packets import Packets

JITTER = 0.1  # of a frame. Containers round their timestamps, often to milliseconds
CHECKED_INDEX_ENTRIES = 2000
_TIE = 1e-5  # seconds. Times are stored to the microsecond


@dataclass(frozen=True)
class FrameClock:
    rate: float
    count: int
    edges: Floats | None = None  # the start of each frame and the last one's end, unless even

    @property
    def duration(self) -> float:
        return float(self.starts(np.array(self.count)))

    def starts(self, frames: Integers) -> Floats:
        """Frames past the video's end follow at the usual rate."""
        if self.edges is None:
            return np.round(frames / self.rate, 6)
        inside = np.minimum(frames, self.count)
        return np.round(self.edges[inside] + (frames - inside) / self.rate, 6)

    def frames_before(self, times: Floats) -> Integers:
        """How many frames have their middle before each time."""
        if self.edges is None:
            return np.ceil((times - _TIE) * self.rate - 0.5).clip(0, self.count).astype(np.int64)
        return np.searchsorted((self.edges[:-1] + self.edges[1:]) / 2, times - _TIE)


def clock_of(path: Path, fps: float | None = None) -> FrameClock:
    """Reads the timestamps without decoding. `fps` is the true rate, if the file's is wrong."""
    with ExitStack() as stack:
        container, stream = open_video(path, stack)
        timebase = Timebase.of(path, stream, fps)
        if not (fps or timebase.file_fps):
            raise InputError(f"{path}: states no frame rate.")
        delay = 0.0
        if container.start_time is not None and stream.start_time is not None:
            file_start = container.start_time / av.time_base * timebase.stretch
            delay = stream.start_time * timebase.tick - file_start
        if delay <= SHORTEST_DELAY_S and _has_even_index(stream, timebase):
            return FrameClock(timebase.fps, stream.frames)
        ends = np.fromiter(_frame_ends(path, container, stream, timebase), float)
    if not len(ends):
        raise InputError(f"{path}: has no frames.")
    # The first frame also fills the time before the picture begins.
    edges = np.concatenate([[0], ends + (delay if delay > SHORTEST_DELAY_S else 0)])
    is_even = np.abs(edges * timebase.fps - np.arange(len(edges))).max() < JITTER
    return FrameClock(timebase.fps, len(ends), None if is_even else edges)


def _has_even_index(stream: av.VideoStream, timebase: Timebase) -> bool:
    """MP4 and AVI list every frame in an index, which saves reading the whole file."""
    entries, count = stream.index_entries, stream.frames
    per_tick = timebase.tick * timebase.fps
    # An edit list may hide some of the frames, and then the duration is shorter.
    if not count or len(entries) != count or abs((stream.duration or 0) * per_tick - count) > 0.5:
        return False
    checked = [*range(0, count, math.ceil(count / CHECKED_INDEX_ENTRIES)), count - 1]
    first = entries[0].timestamp
    return all(abs((entries[n].timestamp - first) * per_tick - n) < JITTER for n in checked)


def _frame_ends(
    path: Path, container: av.container.InputContainer, stream: av.VideoStream, timebase: Timebase
) -> Iterator[float]:
    packets = (checked.packet for checked in Packets(path, container, stream, timebase))
    stamps = (p.pts if timebase.tick else None for p in packets if not p.is_discard)
    times = np.fromiter((math.nan if stamp is None else stamp for stamp in stamps), float)
    times *= timebase.tick
    may_be_concatenated = Flags.ts_discont in Flags(container.format.flags)
    if not (may_be_concatenated or np.isnan(times).any()):
        times.sort()  # packets come in the order of decoding
    pause = GAP_S if may_be_concatenated else math.inf
    frames = ((None, None if math.isnan(t) else float(t), 1 / timebase.fps, pause) for t in times)
    return (end for _, _, end in display_spans(frames))
