"""Turns a file's timestamps into seconds from its first displayed frame."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

Frame = TypeVar("Frame")

# AVI stores no presentation times, so its frames leave the decoder in display order but with the
# timestamps of their neighbours.
REORDER_DEPTH = 4
RESTART_S = 1.0


def display_spans(
    frames: Iterable[tuple[Frame, float | None, float, float]],
) -> Iterator[tuple[Frame, float, float]]:
    """Gives (frame, start, end): each is shown until the next one.

    Takes (frame, timestamp, nominal length, the longest leap to it that is a pause and no join).
    """
    waiting: deque[Frame] = deque()
    times: list[float] = []
    origin: float | None = None
    last_length = 0.0

    def release() -> tuple[Frame, float, float]:
        nonlocal origin
        start = heapq.heappop(times)
        origin = start if origin is None else origin
        end = times[0] if times else start + last_length
        return waiting.popleft(), start - origin, end - origin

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
    """Supplies missing timestamps, and continues where joined recordings start theirs anew."""
    shift = 0.0
    latest: float | None = None
    expected = 0.0
    for frame, timestamp, length, longest_pause in frames:
        time = expected if timestamp is None else timestamp + shift
        slack = max(RESTART_S, REORDER_DEPTH * length)
        if latest is not None and not -slack <= time - latest <= max(longest_pause, slack):
            shift += expected - time
            time = expected
        latest = time if latest is None else max(latest, time)
        expected = latest + length
        yield frame, time, length
