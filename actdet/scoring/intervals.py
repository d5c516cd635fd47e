"""Scores boundary intervals: how often they contain the true boundary, and how wide they are."""

from dataclasses import dataclass

import numpy as np

from actdet.scoring.segments import Videos, by_label, match_greedily, pairwise_iou
from actdet.support.arrays import Floats, Integers
from actdet.timeline import Segment

TIOU = 0.5  # the least at which a detection is matched to a true segment


@dataclass(frozen=True)
class IntervalScores:
    boundaries: int  # of detections that match a true segment
    coverage: float
    mean_width: float  # seconds
    fixed_width: float  # the width at which equal intervals would have the same coverage


def score_intervals(found: Videos, truth: Videos) -> IntervalScores | None:
    if not any(s.start_interval for video in found.values() for s in video.segments):
        return None
    rows: Floats = np.array(
        [
            (*interval, predicted, true)
            for detection, labelled in matched_segments(found, truth)
            for interval, predicted, true in (
                (detection.start_interval, detection.start, labelled.start),
                (detection.end_interval, detection.end, labelled.end),
            )
            if interval
        ]
    )
    if not len(rows):
        return None
    low, high, predicted, true = rows.T
    covered = int(((low <= true) & (true <= high)).sum())
    fixed = 2 * np.append(0, np.sort(np.abs(predicted - true)))[covered]
    return IntervalScores(len(rows), covered / len(rows), float((high - low).mean()), float(fixed))


def matched_pairs(overlaps: Floats) -> tuple[Integers, Integers]:
    """The rows and columns of the matches in a table of tIoU: detections, best first, × truths."""
    [matches] = match_greedily(overlaps, [TIOU])
    return np.flatnonzero(matches >= 0), matches[matches >= 0]


def matched_segments(found: Videos, truth: Videos) -> list[tuple[Segment, Segment]]:
    """Pairs each true positive with its true segment."""
    pairs = []
    true_by_label = by_label(truth)
    for label, videos in by_label(found).items():
        for name, segments in videos.items():
            ranked = sorted(segments, key=lambda segment: -(segment.score or 0))
            true = true_by_label[label][name]
            detections, truths = matched_pairs(pairwise_iou(ranked, true))
            pairs += [(ranked[i], true[j]) for i, j in zip(detections, truths, strict=True)]
    return pairs
