"""Non-maximum suppression (NMS) of segments: plain, per class, soft, and with variance voting."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from actdet.detectors.network import Prediction
from actdet.detectors.uncertainty import variance_vote
from actdet.support.arrays import Floats, Integers

# The NMS threshold of the pyramid, PDAN and search. Tb-SSAD and P-GCN have the setting `nms_iou`.
DUPLICATE_IOU = 0.6


def nms(spans: Floats, scores: Floats, iou: float) -> list[int]:
    """The indices of the spans that NMS keeps, best first."""
    return [best for best, _ in nms_groups(spans, scores, iou)]


def per_class_nms(found: Prediction, iou: float) -> Prediction:
    return found.only(per_class_nms_indices(found, iou))


def per_class_nms_indices(found: Prediction, iou: float) -> list[int]:
    kept: list[int] = []
    for index in np.unique(found.classes):
        rows = np.flatnonzero(found.classes == index)
        kept += list(rows[nms(found.spans[rows], found.scores[rows], iou)])
    return kept


SOFT_NMS_IOU, SOFT_NMS_DECAY = 0.05, 0.3


def soft_nms(found: Prediction) -> Prediction:
    """Lowers the score of each segment that overlaps a better one of its class.

    Such a segment still counts in the ranked list, but mostly falls under the default threshold.
    """
    weights = np.full(len(found.scores), SOFT_NMS_DECAY)
    weights[per_class_nms_indices(found, SOFT_NMS_IOU)] = 1
    return replace(found, scores=found.scores * weights)


def nms_with_voting(candidates: Prediction, iou: float, voting: bool) -> Prediction:
    """Per-class NMS. With `voting`, each kept span is refined by those that it suppresses.

    The candidates must have deviations. They stand in for the paper's v, which is close to a
    standard deviation (see `expected_squared_error`).
    """
    assert candidates.deviations is not None
    kept: list[int] = []
    spans = candidates.spans.copy()
    for index in np.unique(candidates.classes):
        rows = np.flatnonzero(candidates.classes == index)
        original, v = candidates.spans[rows], candidates.deviations[rows]
        for best, group in nms_groups(original, candidates.scores[rows], iou):
            kept.append(rows[best])
            if voting and len(group) > 1:
                spans[rows[best]] = variance_vote(original[best], original[group], v[group])
    return replace(candidates, spans=spans).only(kept)


def nms_groups(spans: Floats, scores: Floats, iou: float) -> Iterator[tuple[int, Integers]]:
    """Yields each kept span's index, best first, with all that overlap it by more than `iou`."""
    by_start = np.argsort(spans[:, 0], kind="stable")
    starts, ends = np.ascontiguousarray(spans[by_start].T)
    lengths = ends - starts
    # Only spans that start nearby can overlap enough, which keeps long videos linear in time.
    firsts, stops = np.searchsorted(starts, [ends - lengths / iou, ends]).tolist()
    suppressed = np.zeros(len(spans), bool)
    for best in np.argsort(by_start)[np.argsort(-scores, kind="stable")].tolist():
        if suppressed[best]:
            continue
        # The IoU is inlined: this loop dominates on long videos, and `tiou` would slow it down.
        near = slice(firsts[best], stops[best])
        intersection = np.minimum(ends[near], ends[best]) - np.maximum(starts[near], starts[best])
        overlapping = intersection > iou * (lengths[near] + lengths[best] - intersection)
        suppressed[near] |= overlapping
        yield int(by_start[best]), by_start[near][overlapping]
