"""Cuts frames into sliding windows, and hands each backbone its own clips."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def windows(frames: Iterable[Item], length: int, stride: int) -> Iterator[list[Item]]:
    """Runs of `length` frames, `stride` apart. A short last one repeats its last frame."""
    recent: deque[Item] = deque(maxlen=length)
    start = seen = covered = 0
    for seen, frame in enumerate(frames, 1):
        recent.append(frame)
        if seen == start + length:
            yield list(recent)
            start, covered = start + stride, seen
    if seen > max(start, covered):
        rest = list(recent)[start - seen :]
        yield rest + rest[-1:] * (length - len(rest))


def unzip(items: Iterator[Sequence[Item]], count: int) -> list[Iterator[Item]]:
    """An iterator for each column. Unlike `itertools.tee`, it frees each item once it is read."""
    waiting: list[deque[Item]] = [deque() for _ in range(count)]

    def column(unread: deque[Item]) -> Iterator[Item]:
        while True:
            if not unread:
                if (item := next(items, None)) is None:
                    return
                for line, part in zip(waiting, item, strict=True):
                    line.append(part)
            yield unread.popleft()

    return [column(unread) for unread in waiting]
