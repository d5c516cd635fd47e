"""From many overlapping candidates to segments: per-class NMS, and then variance voting."""

from dataclasses import replace

import numpy as np

from actdet.detectors.network import Prediction
from actdet.detectors.suppression import suppress, survivors
from actdet.detectors.uncertainty import vote

# Candidates that overlap by more are one and the same. Of the rest, one that touches a better is
# another reading of the same action: it stays in the ranked list, but far enough down to be hidden.
SAME_IOU, RIVAL_IOU, RUNNER_UP_WEIGHT = 0.6, 0.05, 0.3


def select(candidates: Prediction, iou: float, voting: bool) -> Prediction:
    """The candidates must have deviations. They serve as the paper's v, which is close to one."""
    assert candidates.deviations is not None
    kept: list[int] = []
    spans = candidates.spans.copy()
    for index in np.unique(candidates.classes):
        rows = np.flatnonzero(candidates.classes == index)
        original, v = candidates.spans[rows], candidates.deviations[rows]
        for best, voters in suppress(original, candidates.scores[rows], iou):
            kept.append(rows[best])
            if voting and len(voters) > 1:
                spans[rows[best]] = vote(original[best], original[voters], v[voters])
    return replace(candidates, spans=spans).only(kept)


def without_duplicates(found: Prediction, iou: float) -> Prediction:
    return found.only(survivors_by_class(found, iou))


def with_runners_up_lowered(found: Prediction) -> Prediction:
    weights = np.full(len(found.scores), RUNNER_UP_WEIGHT)
    weights[survivors_by_class(found, RIVAL_IOU)] = 1
    return replace(found, scores=found.scores * weights)


def survivors_by_class(found: Prediction, iou: float) -> list[int]:
    kept: list[int] = []
    for index in np.unique(found.classes):
        rows = np.flatnonzero(found.classes == index)
        kept += list(rows[survivors(found.spans[rows], found.scores[rows], iou)])
    return kept
