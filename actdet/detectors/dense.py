"""Between segments and per-step scores, for dense detectors."""

from dataclasses import replace

import numpy as np

from actdet.detectors.network import MIN_SCORE, Prediction, concatenate
from actdet.detectors.nms import SAME_IOU, per_class_nms, soft_nms
from actdet.support.arrays import Floats, Integers
from actdet.timeline import intersections

LEVELS = (0.003, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def step_targets(spans: Floats, classes: Integers, steps: int, class_count: int) -> Floats:
    """The share of each step that each class covers: steps × classes."""
    cells = np.arange(steps)[:, None] + np.array([0.0, 1.0])
    return (intersections(cells, spans) @ np.eye(class_count)[classes]).clip(0, 1).astype("float32")


def cut_segments(step_scores: Floats) -> Prediction:
    """Cuts each class's curve at many levels, and keeps the runs that stand out most."""
    parts = []
    for index, curve in enumerate(step_scores.T.astype(np.float64)):
        spans = runs(curve)
        found = Prediction(spans, np.full(len(spans), index), contrast_of(curve, spans))
        parts.append(found.only(np.flatnonzero(found.scores > MIN_SCORE)))
    found = soft_nms(per_class_nms(concatenate(parts), SAME_IOU))
    return replace(found, step_scores=step_scores)


def mean_over(curve: Floats, spans: Floats) -> Floats:
    """The curve's mean in each span, taking it as 0 beyond its ends."""
    area = np.interp(spans, np.arange(len(curve) + 1), np.append(0, curve.cumsum(dtype=float)))
    return (area[:, 1] - area[:, 0]) / (spans[:, 1] - spans[:, 0])


def smooth(curve: Floats) -> Floats:
    return np.convolve(np.pad(curve, 1, mode="edge"), [0.25, 0.5, 0.25], mode="valid")


def runs(curve: Floats) -> Floats:
    """The spans in which the smoothed curve, drawn through the steps' middles, is above a level."""
    padded = np.pad(smooth(curve), 1)
    found = []
    for level in LEVELS:
        before = np.flatnonzero(np.diff(padded > level))
        crossing = before - 0.5 + (level - padded[before]) / (padded[before + 1] - padded[before])
        crossing[before == 0], crossing[before == len(curve)] = 0, len(curve)
        found.append(crossing.reshape(-1, 2))
    spans = np.concatenate(found)
    return spans[spans[:, 1] - spans[:, 0] >= 0.5]


def contrast_of(curve: Floats, spans: Floats) -> Floats:
    """The mean inside, less the mean just outside: low for a part of an action, and for two."""
    start, end = spans.T
    margin = np.maximum((end - start) / 4, 1)
    before = mean_over(curve, np.stack([start - margin, start], axis=1))
    after = mean_over(curve, np.stack([end, end + margin], axis=1))
    return mean_over(curve, spans) - (before + after) / 2
