"""Non-maximum suppression of the segments of one class."""

from collections.abc import Iterator

import numpy as np

from actdet.arrays import Floats, Integers


def suppress(spans: Floats, scores: Floats, iou: float) -> Iterator[tuple[int, Integers]]:
    """Yields the index of each kept span, best first, with those that overlap it by over `iou`."""
    by_start = np.argsort(spans[:, 0], kind="stable")
    starts, ends = np.ascontiguousarray(spans[by_start].T)
    lengths = ends - starts
    # Only spans that start nearby can overlap enough, which keeps long videos linear in time.
    firsts, stops = np.searchsorted(starts, [ends - lengths / iou, ends]).tolist()
    suppressed = np.zeros(len(spans), bool)
    for best in np.argsort(by_start)[np.argsort(-scores, kind="stable")].tolist():
        if suppressed[best]:
            continue
        # `tiou` by hand: this loop is most of a long video's time, and a call costs more than it.
        near = slice(firsts[best], stops[best])
        shared = np.minimum(ends[near], ends[best]) - np.maximum(starts[near], starts[best])
        is_rival = shared > iou * (lengths[near] + lengths[best] - shared)
        suppressed[near] |= is_rival
        yield int(by_start[best]), by_start[near][is_rival]


def survivors(spans: Floats, scores: Floats, iou: float) -> list[int]:
    return [best for best, _ in suppress(spans, scores, iou)]
