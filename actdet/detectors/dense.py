"""Between segments and per-step scores, for dense detectors."""

import numpy as np

from actdet.arrays import Floats, Integers
from actdet.detectors.network import MIN_SCORE, Prediction
from actdet.detectors.suppression import survivors
from actdet.timeline import intersections

LEVELS = (0.003, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# Runs that overlap by more are one and the same. Of the rest, one that touches a better one is
# another reading of the same action: it stays in the ranked list, but far enough down to be hidden.
SAME_IOU, RIVAL_IOU, RUNNER_UP_WEIGHT = 0.6, 0.05, 0.3


def step_targets(spans: Floats, classes: Integers, steps: int, class_count: int) -> Floats:
    """The share of each step that each class covers: steps × classes."""
    cells = np.arange(steps)[:, None] + np.array([0.0, 1.0])
    return (intersections(cells, spans) @ np.eye(class_count)[classes]).clip(0, 1).astype("float32")


def cut_segments(step_scores: Floats) -> Prediction:
    """Cuts each class's curve at many levels, and keeps the runs that stand out most."""
    spans, scores, classes = [], [], []
    for index, curve in enumerate(step_scores.T.astype(np.float64)):
        candidates = _runs(_smooth(curve))
        contrast = contrast_of(curve, candidates)
        candidates, contrast = candidates[contrast > MIN_SCORE], contrast[contrast > MIN_SCORE]
        kept = survivors(candidates, contrast, SAME_IOU)
        weights = np.full(len(kept), RUNNER_UP_WEIGHT)
        weights[survivors(candidates[kept], contrast[kept], RIVAL_IOU)] = 1
        spans.append(candidates[kept])
        scores.append(contrast[kept] * weights)
        classes.append(np.full(len(kept), index))
    return Prediction(
        np.concatenate(spans), np.concatenate(classes), np.concatenate(scores), None, step_scores
    )


def mean_over(curve: Floats, spans: Floats) -> Floats:
    """The curve's mean in each span, taking it as 0 beyond its ends."""
    area = np.interp(spans, np.arange(len(curve) + 1), np.append(0, curve.cumsum(dtype=float)))
    return (area[:, 1] - area[:, 0]) / (spans[:, 1] - spans[:, 0])


def _smooth(curve: Floats) -> Floats:
    return np.convolve(np.pad(curve, 1, mode="edge"), [0.25, 0.5, 0.25], mode="valid")


def _runs(curve: Floats) -> Floats:
    """The spans in which the curve, drawn through the steps' middles, is above some level."""
    padded = np.pad(curve, 1)
    runs = []
    for level in LEVELS:
        before = np.flatnonzero(np.diff(padded > level))
        crossing = before - 0.5 + (level - padded[before]) / (padded[before + 1] - padded[before])
        crossing[before == 0], crossing[before == len(curve)] = 0, len(curve)
        runs.append(crossing.reshape(-1, 2))
    spans = np.concatenate(runs)
    return spans[spans[:, 1] - spans[:, 0] >= 0.5]


def contrast_of(curve: Floats, spans: Floats) -> Floats:
    """The mean inside, less the mean just outside: low for a part of an action, and for two."""
    start, end = spans.T
    margin = np.maximum((end - start) / 4, 1)
    before = mean_over(curve, np.stack([start - margin, start], axis=1))
    after = mean_over(curve, np.stack([end, end + margin], axis=1))
    return mean_over(curve, spans) - (before + after) / 2
