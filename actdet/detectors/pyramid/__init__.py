"""An anchor-free detector in the class of ActionFormer and TriDet, with a dense head.

At every point of a feature pyramid, the segment head classifies the action and regresses the
distances to its two boundaries, each with a standard deviation. The dense head scores every step.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from actdet.detectors import dense
from actdet.detectors.architecture import (
    Architecture,
    Share,
    Stream,
    Width,
    by_step,
    in_chunks,
)
from actdet.detectors.nms import DUPLICATE_IOU, per_class_nms, soft_nms
from actdet.detectors.prediction import MIN_SCORE, Prediction, concatenate
from actdet.support.arrays import Floats, Integers
from actdet.timeline import tiou


class Grid(NamedTuple):
    """The points of all levels, finest first, in steps."""

    starts: Integers
    centres: Floats
    strides: Integers


@lru_cache(maxsize=8)
def point_grid(steps: int, levels: int) -> Grid:
    starts = [np.arange(0, steps, 2**level) for level in range(levels)]
    strides = np.repeat(2 ** np.arange(levels), [len(level) for level in starts])
    first = np.concatenate(starts)
    return Grid(first, (first + np.minimum(first + strides, steps)) / 2, strides)


class PyramidArchitecture(Architecture):
    network = "actdet.detectors.pyramid.network:Pyramid"
    dense = True

    width: Width = 256
    blocks: Annotated[int, Field(ge=1, le=12)] = 5
    levels: Annotated[int, Field(ge=1, le=12)] = 6
    dropout: Share = 0.3

    def decode(self, streams: Sequence[Stream], proposals: Prediction | None) -> list[Prediction]:
        # The trunk's receptive field and the neck's, as a multiple of the coarsest stride.
        coarsest = 2 ** (self.levels - 1)
        chunks = in_chunks(streams, "outputs", max(2**self.blocks, coarsest) + 4 * coarsest)
        parts = []
        for level in range(self.levels):
            for own, (curves, *of_points) in chunks:
                starts, _, strides = point_grid(curves.shape[1], self.levels)
                is_own = (strides == 2**level) & (own.start <= starts) & (starts < own.stop)
                parts.append([output[:, is_own] for output in of_points])
        outputs = (np.concatenate(output, axis=1) for output in zip(*parts, strict=True))
        grid = point_grid(streams[0].steps, self.levels)
        return [decode_segments(grid, *x) for x in zip(by_step(chunks), *outputs, strict=True)]


MIN_CONTRAST = 1e-3
DENSE_DEVIATION = 0.15  # of the boundaries of a span from the dense head, as a share of its length
SPANS_AT_ONCE, POINTS_AT_ONCE = 64, 4096


def decode_segments(
    grid: Grid, curves: Floats, probabilities: Floats, distances: Floats, deviations: Floats
) -> Prediction:
    """Turns both heads' outputs into segments.

    The candidates are the points' spans and the spans in which a dense curve is high. A candidate's
    score is a product of both heads' scores. NMS with variance voting (eq. 16 of Chen et al.) and
    soft-NMS follow.
    """
    strides = grid.strides[:, None]
    spans = (grid.centres[:, None] + distances * strides * [-1, 1]).clip(0, len(curves))
    deviations = deviations * strides
    parts = []
    for index, curve in enumerate(curves.T.astype(float)):
        # Points under the minimum score are dropped early, for speed.
        kept = probabilities[:, index] > MIN_SCORE
        point_spans, point_scores = spans[kept], probabilities[kept, index]
        dense_spans = dense.threshold_spans(curve)
        candidates = np.concatenate([point_spans, dense_spans])
        dense_scores = _segment_head_scores(dense_spans, point_spans, point_scores)
        contrast = dense.outer_inner_contrast(curve, candidates).clip(MIN_CONTRAST)
        scores = np.sqrt(np.concatenate([point_scores, dense_scores])) * contrast
        sigmas = np.concatenate([deviations[kept], DENSE_DEVIATION * np.diff(dense_spans) * [1, 1]])
        found = Prediction(candidates, np.full(len(scores), index), scores, sigmas)
        found = per_class_nms(found.only(scores > MIN_SCORE), DUPLICATE_IOU, voting=True)
        parts.append(soft_nms(found))
    smoothed = np.stack([dense.smooth(curve) for curve in curves.T], axis=1)
    return replace(concatenate(parts), step_scores=smoothed)


def _segment_head_scores(dense_spans: Floats, point_spans: Floats, point_scores: Floats) -> Floats:
    """Scores each dense span by the maximum, over points, of the point's score times IoU²."""
    scores = np.zeros(len(dense_spans))
    order = np.argsort(dense_spans[:, 0], kind="stable")
    for first in range(0, len(dense_spans), SPANS_AT_ONCE):
        rows = order[first : first + SPANS_AT_ONCE]
        start, end = dense_spans[rows, 0].min(), dense_spans[rows, 1].max()
        near = np.flatnonzero((point_spans[:, 1] > start) & (point_spans[:, 0] < end))
        for part in np.array_split(near, len(near) // POINTS_AT_ONCE + 1):
            support = point_scores[part] * tiou(dense_spans[rows], point_spans[part]) ** 2
            scores[rows] = np.maximum(scores[rows], support.max(axis=1, initial=0))
    return scores
