"""Cuts videos into the stretches that the page offers for labelling. web/order.js ranks them."""

import itertools
from typing import Any

from actdet.timeline import VideoTimeline, without

STRETCH_S = 20
MIN_SCORE, MAX_LABELS = 0.2, 4  # of what is found in a stretch, since a ranked list has every guess


def cut_into_stretches(video: VideoTimeline, duration: float) -> list[dict[str, Any]]:
    """The video's stretches in order of time, without those that are mostly unreadable.

    `found` holds pairs of a label and its best score.
    """
    # The edges stay where they are if a later report knows the duration better.
    count = max(round(duration / STRETCH_S), 1)
    edges = [*range(0, count * STRETCH_S, STRETCH_S), duration]
    return [
        {"start": start, "end": end, "found": [list(pair) for pair in found.items()][:MAX_LABELS]}
        for (start, end), found in zip(itertools.pairwise(edges), _found(video, count), strict=True)
        if 2 * sum(b - a for a, b in without([(start, end)], video.lost)) > end - start
    ]


def _found(video: VideoTimeline, count: int) -> list[dict[str, float]]:
    """Each stretch's labels, best first. A segment counts in the stretch that holds its middle."""
    found: list[dict[str, float]] = [{} for _ in range(count)]
    for segment in sorted(video.segments, key=lambda segment: -segment.rank):
        if segment.rank >= MIN_SCORE:
            index = int(min(max((segment.start + segment.end) / 2 / STRETCH_S, 0), count - 1))
            found[index].setdefault(segment.label, round(min(segment.rank, 1), 2))
    return found
