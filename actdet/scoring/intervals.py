"""Scores boundary intervals: how often they contain the true boundary, and how wide they are."""

from dataclasses import dataclass

import numpy as np

from actdet.scoring.matching import Overlaps, Videos, listed_by_label
from actdet.support.arrays import Floats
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


def matched_segments(found: Videos, truth: Videos) -> list[tuple[Segment, Segment]]:
    """Pairs each true positive with its true segment."""
    return [
        (detections.segments[i], true.segments[j])
        for _, detections, true in listed_by_label(found, truth)
        for i, j in Overlaps.of(detections, true).matched_by_score(TIOU).items()
    ]
