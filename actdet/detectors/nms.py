"""Non-maximum suppression (NMS) of segments: plain, per class, soft, and with variance voting."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from actdet.detectors.network import Prediction
from actdet.detectors.uncertainty import variance_vote
from actdet.support.arrays import Floats, Integers

# Candidates that overlap by more are one and the same. Of the rest, one that touches a better is
# another reading of the same action: it stays in the ranked list, but far enough down to be hidden.
SAME_IOU, RIVAL_IOU, RUNNER_UP_WEIGHT = 0.6, 0.05, 0.3


def nms_groups(spans: Floats, scores: Floats, iou: float) -> Iterator[tuple[int, Integers]]:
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


def nms(spans: Floats, scores: Floats, iou: float) -> list[int]:
    return [best for best, _ in nms_groups(spans, scores, iou)]


def nms_with_voting(candidates: Prediction, iou: float, voting: bool) -> Prediction:
    """The candidates must have deviations. They serve as the paper's v, which is close to one."""
    assert candidates.deviations is not None
    kept: list[int] = []
    spans = candidates.spans.copy()
    for index in np.unique(candidates.classes):
        rows = np.flatnonzero(candidates.classes == index)
        original, v = candidates.spans[rows], candidates.deviations[rows]
        for best, voters in nms_groups(original, candidates.scores[rows], iou):
            kept.append(rows[best])
            if voting and len(voters) > 1:
                spans[rows[best]] = variance_vote(original[best], original[voters], v[voters])
    return replace(candidates, spans=spans).only(kept)


def per_class_nms(found: Prediction, iou: float) -> Prediction:
    return found.only(_kept_per_class(found, iou))


def soft_nms(found: Prediction) -> Prediction:
    weights = np.full(len(found.scores), RUNNER_UP_WEIGHT)
    weights[_kept_per_class(found, RIVAL_IOU)] = 1
    return replace(found, scores=found.scores * weights)


def _kept_per_class(found: Prediction, iou: float) -> list[int]:
    kept: list[int] = []
    for index in np.unique(found.classes):
        rows = np.flatnonzero(found.classes == index)
        kept += list(rows[nms(found.spans[rows], found.scores[rows], iou)])
    return kept
