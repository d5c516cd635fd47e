"""From the pyramid's two heads to segments."""

from dataclasses import replace

import numpy as np

from actdet.arrays import Floats
from actdet.detectors import dense
from actdet.detectors.network import MIN_SCORE, Prediction, joined
from actdet.detectors.points import Grid
from actdet.detectors.selection import SAME_IOU, select, with_runners_up_lowered
from actdet.timeline import tiou

MIN_CONTRAST = 1e-3
RUN_DEVIATION = 0.15  # of its length, for a run of the dense curve
RUNS_AT_ONCE = 64


def decode(
    grid: Grid, curves: Floats, probabilities: Floats, distances: Floats, deviations: Floats
) -> Prediction:
    """Candidates are the points' spans, and the runs in which a dense curve is high.

    Each is scored by both heads, and so needs their agreement. The survivors of NMS are then
    refined by variance voting (eq. 16 of Chen et al.).
    """
    strides = grid.strides[:, None]
    spans = (grid.centres[:, None] + distances * strides * [-1, 1]).clip(0, len(curves))
    deviations = deviations * strides
    parts = []
    for index, curve in enumerate(curves.T.astype(float)):
        # Those that cannot reach the ranked list are left out early, for speed.
        live = probabilities[:, index] > MIN_SCORE
        own, belief = spans[live], probabilities[live, index]
        runs = dense.runs(curve)
        candidates = np.concatenate([own, runs])
        beliefs = np.concatenate([belief, _support(runs, own, belief)])
        scores = np.sqrt(beliefs) * dense.contrast_of(curve, candidates).clip(MIN_CONTRAST)
        spreads = np.concatenate([deviations[live], RUN_DEVIATION * np.diff(runs) * [1, 1]])
        found = Prediction(candidates, np.full(len(scores), index), scores, spreads)
        parts.append(found.only(np.flatnonzero(scores > MIN_SCORE)))
    found = with_runners_up_lowered(select(joined(parts), SAME_IOU, voting=True))
    return replace(found, step_scores=np.stack([dense.smooth(curve) for curve in curves.T], axis=1))


def _support(runs: Floats, spans: Floats, beliefs: Floats) -> Floats:
    """How much the points believe in each run: the best belief, less for a poorer overlap."""
    support = np.zeros(len(runs))
    order = np.argsort(runs[:, 0], kind="stable")
    for first in range(0, len(runs), RUNS_AT_ONCE):
        rows = order[first : first + RUNS_AT_ONCE]
        near = (spans[:, 1] > runs[rows, 0].min()) & (spans[:, 0] < runs[rows, 1].max())
        support[rows] = (beliefs[near] * tiou(runs[rows], spans[near]) ** 2).max(axis=1, initial=0)
    return support
