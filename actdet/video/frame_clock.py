"""When each frame of a video is shown, for tables that have a row for each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from actdet.errors import InputError
from actdet.support.arrays import Floats, Integers
from actdet.timeline import AS_IT_IS, ReadAs
from actdet.video import Video
from actdet.video.clock import GAP_S, Timebase, display_spans

JITTER = 0.1  # of a frame. Containers round their timestamps, often to milliseconds
CHECKED_INDEX_ENTRIES = 2000
_TIE = 1e-5  # seconds. Times are stored to the microsecond


@dataclass(frozen=True)
class FrameClock:
    """Turns the numbers of a video's frames into times, and times into numbers."""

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


def clock_of(path: Path, read_as: ReadAs = AS_IT_IS) -> FrameClock:
    """Reads the timestamps without decoding."""
    with Video(path, read_as) as video:
        if video.assumed_fps:
            raise InputError(f"{path}: states no frame rate.")
        rate, delay = video.frame_rate, video.delay()
        if not delay and _has_even_index(video.stream, video.timebase):
            return FrameClock(rate, video.stream.frames)
        ends = np.fromiter(_frame_ends(video), float)
    if not len(ends):
        raise InputError(f"{path}: has no frames.")
    # The first frame also fills the time before the picture begins.
    edges = np.concatenate([[0], ends + delay])
    is_even = np.abs(edges * rate - np.arange(len(edges))).max() < JITTER
    return FrameClock(rate, len(ends), None if is_even else edges)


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


def _frame_ends(video: Video) -> Iterator[float]:
    tick, packets = video.timebase.tick, (checked.packet for checked in video.packets)
    stamps = (packet.pts if tick else None for packet in packets if not packet.is_discard)
    times = np.fromiter((math.nan if stamp is None else stamp * tick for stamp in stamps), float)
    if not (video.may_be_concatenated or np.isnan(times).any()):
        times.sort()  # packets come in the order of decoding
    pause = GAP_S if video.may_be_concatenated else math.inf
    length = 1 / video.frame_rate
    frames = ((None, None if math.isnan(t) else float(t), length, pause) for t in times)
    return (end for _, _, end in display_spans(frames))
