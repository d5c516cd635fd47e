"""How often boundary intervals hold the true boundary, and how wide they are for it."""

from dataclasses import dataclass

import numpy as np

from actdet.scoring.segments import Videos, by_label, overlaps_of, partners
from actdet.support.arrays import Floats
from actdet.timeline import Segment

TIOU = 0.5  # from which a detection and a true segment count as the same


@dataclass(frozen=True)
class IntervalScores:
    boundaries: int  # of detections that match a true segment
    coverage: float
    mean_width: float  # seconds
    fixed_width: float  # that one width around every boundary would need for that coverage


def matched(found: Videos, truth: Videos) -> list[tuple[Segment, Segment]]:
    """Pairs of a detection and the true segment that it takes."""
    pairs = []
    true_by_label = by_label(truth)
    for label, videos in by_label(found).items():
        for name, segments in videos.items():
            ranked = sorted(segments, key=lambda segment: -(segment.score or 0))
            true = true_by_label[label][name]
            [taken] = partners(overlaps_of(ranked, true), [TIOU])
            pairs += [(s, true[i]) for s, i in zip(ranked, taken, strict=True) if i >= 0]
    return pairs


def score_intervals(found: Videos, truth: Videos) -> IntervalScores | None:
    if not any(s.start_interval for video in found.values() for s in video.segments):
        return None
    rows: Floats = np.array(
        [
            (*interval, said, true)
            for ours, theirs in matched(found, truth)
            for interval, said, true in (
                (ours.start_interval, ours.start, theirs.start),
                (ours.end_interval, ours.end, theirs.end),
            )
            if interval
        ]
    )
    if not len(rows):
        return None
    low, high, said, true = rows.T
    covered = int(((low <= true) & (true <= high)).sum())
    fixed = 2 * np.append(0, np.sort(np.abs(said - true)))[covered]
    return IntervalScores(len(rows), covered / len(rows), float((high - low).mean()), float(fixed))
