"""Converts segments to per-step targets, and per-step scores to segments.

A curve is one class's score at every step.
"""

from dataclasses import replace

import numpy as np

from actdet.detectors.nms import DUPLICATE_IOU, per_class_nms, soft_nms
from actdet.detectors.prediction import MIN_SCORE, Prediction, concatenate
from actdet.support.arrays import Floats, Integers
from actdet.timeline import intersections


def step_targets(spans: Floats, classes: Integers, steps: int, class_count: int) -> Floats:
    """The share of each step that each class covers: steps × classes."""
    cells = np.arange(steps)[:, None] + np.array([0.0, 1.0])
    return (intersections(cells, spans) @ np.eye(class_count)[classes]).clip(0, 1).astype("float32")


def segments_from_scores(step_scores: Floats) -> Prediction:
    """Thresholds each class's curve, scores the spans by contrast, and applies NMS and soft-NMS."""
    parts = []
    for index, curve in enumerate(step_scores.T.astype(np.float64)):
        spans = threshold_spans(curve)
        found = Prediction(spans, np.full(len(spans), index), outer_inner_contrast(curve, spans))
        parts.append(found.only(found.scores > MIN_SCORE))
    found = soft_nms(per_class_nms(concatenate(parts), DUPLICATE_IOU))
    return replace(found, step_scores=step_scores)


THRESHOLDS = (0.003, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def threshold_spans(curve: Floats) -> Floats:
    """The spans in which the smoothed curve is above a threshold, for each of `THRESHOLDS`.

    Boundaries are interpolated between the centres of steps.
    """
    padded = np.pad(smooth(curve), 1)
    found = []
    for threshold in THRESHOLDS:
        before = np.flatnonzero(np.diff(padded > threshold))
        crossing = (
            before - 0.5 + (threshold - padded[before]) / (padded[before + 1] - padded[before])
        )
        crossing[before == 0], crossing[before == len(curve)] = 0, len(curve)
        found.append(crossing.reshape(-1, 2))
    spans = np.concatenate(found)
    return spans[spans[:, 1] - spans[:, 0] >= 0.5]


def outer_inner_contrast(curve: Floats, spans: Floats) -> Floats:
    """The curve's mean inside each span, minus its mean just outside.

    It is low for a span that covers only part of an action, and for one that joins two actions.
    """
    start, end = spans.T
    margin = np.maximum((end - start) / 4, 1)
    before = mean_over(curve, np.stack([start - margin, start], axis=1))
    after = mean_over(curve, np.stack([end, end + margin], axis=1))
    return mean_over(curve, spans) - (before + after) / 2


def mean_over(curve: Floats, spans: Floats) -> Floats:
    """The curve's mean in each span, taking it as 0 beyond its ends."""
    area = np.interp(spans, np.arange(len(curve) + 1), np.append(0, curve.cumsum(dtype=float)))
    return (area[:, 1] - area[:, 0]) / (spans[:, 1] - spans[:, 0])


def smooth(curve: Floats) -> Floats:
    return np.convolve(np.pad(curve, 1, mode="edge"), [0.25, 0.5, 0.25], mode="valid")
