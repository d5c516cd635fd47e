"""Non-maximum suppression (NMS) of segments: plain, per class, soft, and with variance voting."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from actdet.detectors.prediction import Prediction
from actdet.detectors.uncertainty import variance_vote
from actdet.support.arrays import Flags, Floats, Integers

# The NMS threshold of the pyramid, PDAN and search. Tb-SSAD and P-GCN have the setting `nms_iou`.
DUPLICATE_IOU = 0.6


def nms(spans: Floats, scores: Floats, iou: float) -> list[int]:
    """The indices of the spans that NMS keeps, best first."""
    return [best for best, _ in nms_groups(spans, scores, iou)]


def per_class_nms(found: Prediction, iou: float, voting: bool = False) -> Prediction:
    """NMS within each class. With `voting`, each kept span is refined by those that it suppresses.

    The deviations then stand in for the paper's v, which is close to a standard deviation (see
    `expected_squared_error`).
    """
    kept, spans, v = [], found.spans.copy(), found.deviations
    for best, group in per_class_groups(found, iou):
        kept.append(best)
        if voting and v is not None and len(group) > 1:
            spans[best] = variance_vote(found.spans[best], found.spans[group], v[group])
    return replace(found, spans=spans).only(kept)


def per_class_groups(found: Prediction, iou: float) -> Iterator[tuple[int, Integers]]:
    """`nms_groups` within each class."""
    for index in np.unique(found.classes):
        yield from nms_groups(found.spans, found.scores, iou, among=found.classes == index)


SOFT_NMS_IOU, SOFT_NMS_DECAY = 0.05, 0.3


def soft_nms(found: Prediction) -> Prediction:
    """Lowers the score of each segment that overlaps a better one of its class.

    Such a segment still counts in the ranked list, but mostly falls under the default threshold.
    """
    weights = np.full(len(found.scores), SOFT_NMS_DECAY)
    weights[[best for best, _ in per_class_groups(found, SOFT_NMS_IOU)]] = 1
    return replace(found, scores=found.scores * weights)


def without_concentric(found: Prediction, classes: Iterable[int]) -> Prediction:
    """NMS of these classes' middle thirds, since windows with one middle are one instant."""
    thirds = found.spans + np.diff(found.spans) * [1 / 3, -1 / 3]
    kept = np.ones(len(thirds), bool)
    for index in classes:
        kept[among := found.classes == index] = False
        kept[[best for best, _ in nms_groups(thirds, found.scores, SOFT_NMS_IOU, among)]] = True
    return found.only(kept)


def nms_groups(
    spans: Floats, scores: Floats, iou: float, among: Flags | slice = slice(None)
) -> Iterator[tuple[int, Integers]]:
    """Yields each kept span's index, best first, with all that overlap it by more than `iou`."""
    rows = np.arange(len(spans))[among]
    by_start = rows[np.argsort(spans[rows, 0], kind="stable")]
    starts, ends = np.ascontiguousarray(spans[by_start].T)
    lengths = ends - starts
    # Only spans that start nearby can overlap enough, which keeps long videos linear in time.
    firsts, stops = np.searchsorted(starts, [ends - lengths / iou, ends]).tolist()
    suppressed = np.zeros(len(rows), bool)
    for best in np.argsort(by_start)[np.argsort(-scores[rows], kind="stable")].tolist():
        if suppressed[best]:
            continue
        # The IoU is inlined: this loop dominates on long videos, and `tiou` would slow it down.
        near = slice(firsts[best], stops[best])
        intersection = np.minimum(ends[near], ends[best]) - np.maximum(starts[near], starts[best])
        overlapping = intersection > iou * (lengths[near] + lengths[best] - intersection)
        suppressed[near] |= overlapping
        yield int(by_start[best]), by_start[near][overlapping]
