"""Turns a file's timestamps into seconds, as a player counts them."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import av
from av.format import Flags

from actdet.video.stills import RAW, RAW_FPS, Norpix

Frame = TypeVar("Frame")

# AVI stores no presentation times, so its frames leave the decoder in display order but with the
# timestamps of their neighbours.
REORDER_DEPTH = 4
RESTART_S = 1.0
# A picture that is shown for longer than this is a gap. In formats that can be concatenated, such
# as MPEG-TS, FFmpeg's own tools treat a longer jump in time as the start of another recording.
GAP_S = 10
LATE_FRAMES = 16  # the most frames that a decoder holds back
ASSUMED_FPS = 25
HIGHEST_GUESS = 300  # a higher guess at the frame rate is only the unit of the timestamps
_PICTURE_SEQUENCES = ("jpeg_pipe", "mpjpeg")


@dataclass(frozen=True)
class Timebase:
    """What a stream's units of time mean."""

    fps: float
    tick: float  # seconds per timestamp unit, or 0 if the stream has no timestamps
    stretch: float  # true seconds per second of the file. It is 1 without --fps
    file_fps: float | None  # what the file itself states, if anything

    @classmethod
    def of(cls, path: Path, stream: av.VideoStream, stated_fps: float | None) -> Self:
        container = stream.container.format
        is_untimed = Flags.no_timestamps in Flags(container.flags)
        is_raw = container.name == RAW
        is_stills = is_untimed or container.name in _PICTURE_SEQUENCES
        if is_raw or (is_stills and not stream.codec_context.framerate):
            file_fps = header.fps if (header := Norpix.of(path)) else None
            fps = stated_fps or file_fps or ASSUMED_FPS
            # For the others, FFmpeg invents timestamps, and spaces them unevenly.
            return (
                cls(fps, 1 / fps, RAW_FPS / fps, file_fps) if is_raw else cls(fps, 0, 1, file_fps)
            )
        usual = float(stream.guessed_rate or stream.average_rate or ASSUMED_FPS)
        # For a variable frame rate, FFmpeg guesses the finest rate that fits all frames.
        file_fps = usual if is_untimed else min(usual, float(stream.average_rate or usual))
        usual = file_fps if usual > HIGHEST_GUESS else usual
        stretch = file_fps / stated_fps if stated_fps else 1
        return cls(usual / stretch, float(stream.time_base or 0) * stretch, stretch, file_fps)


def ticks_before(time: float, rate: float) -> int:
    """How many ticks of 1 / `rate` s have their middle before `time`."""
    return math.ceil(time * rate - 0.5 - 1e-6)


def display_spans(
    frames: Iterable[tuple[Frame, float | None, float, float]],
) -> Iterator[tuple[Frame, float, float]]:
    """Yields (frame, start, end). Each frame is shown until the next one starts.

    Takes (frame, timestamp, nominal length, longest pause). If time jumps by more than the longest
    pause, another recording starts at that frame.
    """
    waiting: deque[Frame] = deque()
    times: list[float] = []
    origin: float | None = None
    reached = last_length = 0.0

    def release() -> tuple[Frame, float, float]:
        nonlocal origin, reached
        time = heapq.heappop(times)
        origin = time if origin is None else origin
        # A timestamp that comes too late to be sorted in must not turn the clock back.
        start, reached = reached, max((times[0] if times else time + last_length) - origin, reached)
        return waiting.popleft(), start, reached

    for frame, time, length in _on_one_clock(frames):
        waiting.append(frame)
        heapq.heappush(times, time)
        last_length = length
        if len(waiting) > REORDER_DEPTH:
            yield release()
    while waiting:
        yield release()


def _on_one_clock(
    frames: Iterable[tuple[Frame, float | None, float, float]],
) -> Iterator[tuple[Frame, float, float]]:
    """Fills in missing timestamps, and shifts those of joined recordings onto one clock."""
    shift = 0.0
    latest: float | None = None
    expected = 0.0
    earlier_shift, since_restart = 0.0, math.inf
    for frame, timestamp, length, longest_pause in frames:
        time = expected if timestamp is None else timestamp + shift
        slack = max(RESTART_S, REORDER_DEPTH * length)
        if latest is not None and abs(time - latest) > slack:
            # After damage, a decoder may release old frames late. That was no restart.
            resumed = time - shift + earlier_shift
            if since_restart <= LATE_FRAMES and abs(resumed - latest) <= slack:
                shift, time = earlier_shift, resumed
            elif not 0 < time - latest <= longest_pause:
                earlier_shift, since_restart = shift, 0
                shift, time = shift + expected - time, expected
        since_restart += 1
        latest = time if latest is None else max(latest, time)
        expected = latest + length
        yield frame, time, length
