"""Non-maximum suppression of the segments of one class."""

from collections.abc import Iterator

import numpy as np

from actdet.arrays import Floats, Integers
from actdet.timeline import tiou


def suppress(spans: Floats, scores: Floats, iou: float) -> Iterator[tuple[int, Integers]]:
    """Yields the index of each kept span, best first, with those that overlap it by over `iou`."""
    by_start = np.argsort(spans[:, 0], kind="stable")
    starts = spans[by_start, 0]
    suppressed = np.zeros(len(spans), bool)
    for best in np.argsort(-scores, kind="stable"):
        if suppressed[best]:
            continue
        # Only spans that start nearby can overlap enough, which keeps long videos linear in time.
        start, end = spans[best]
        first, last = np.searchsorted(starts, [end - (end - start) / iou, end])
        nearby = by_start[first:last]
        rivals = nearby[tiou(spans[[best]], spans[nearby])[0] > iou]
        suppressed[rivals] = True
        yield int(best), rivals


def survivors(spans: Floats, scores: Floats, iou: float) -> list[int]:
    return [best for best, _ in suppress(spans, scores, iou)]
