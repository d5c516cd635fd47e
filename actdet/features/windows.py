"""Cuts frames into sliding windows, and stacks them into the clips that backbones read."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from actdet.support.arrays import Pixels

Item = TypeVar("Item")
Step = list[list[Pixels]]  # for each backbone, the pictures of its clip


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


def stacked(steps: Iterable[Step]) -> Iterator[tuple[list[Pixels], int]]:
    """A clip per backbone, and how many identical steps it stands for, as in a long pause."""
    held: Step = []
    count = 0
    for step in steps:
        if count and all(a is b for a, b in zip(_pictures(step), _pictures(held), strict=True)):
            count += 1
            continue
        if count:
            yield _stack(held), count
        held, count = step, 1
    if count:
        yield _stack(held), count


def unzip(items: Iterator[Sequence[Item]], count: int) -> list[Iterator[Item]]:
    """An iterator for each column. Unlike `itertools.tee`, it frees each item once it is read."""
    waiting: list[deque[Item]] = [deque() for _ in range(count)]

    def column(own: deque[Item]) -> Iterator[Item]:
        while True:
            if not own:
                if (item := next(items, None)) is None:
                    return
                for line, part in zip(waiting, item, strict=True):
                    line.append(part)
            yield own.popleft()

    return [column(own) for own in waiting]


def _pictures(step: Step) -> Iterator[Pixels]:
    return (picture for clip in step for picture in clip)


def _stack(step: Step) -> list[Pixels]:
    return [np.stack(clip) for clip in step]
