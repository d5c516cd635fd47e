"""P-GCN's view of a video: each proposal's pooled features, and its neighbours."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from actdet.detectors.network import TrainingExample
from actdet.support.arrays import Floats, Integers
from actdet.timeline import intersections, tiou

CONTEXTUAL, CONTEXTUAL_IOU, SURROUNDING = 8, 0.7, 2
NEARBY = 1000  # proposals to either side among which neighbours are sought
NONE = -1

FOREGROUND, INCOMPLETE, BACKGROUND = range(3)
MIN_COVERED = 0.01  # of an incomplete proposal, by an action

# Building a graph takes far longer than a step of training.
_graphs: WeakKeyDictionary[TrainingExample, Integers] = WeakKeyDictionary()


def neighbours(spans: Floats) -> Integers:
    """The 8 that overlap each proposal most and the 2 nearest that do not, padded with `NONE`."""
    table = np.full((len(spans), CONTEXTUAL + SURROUNDING), NONE)
    centres = spans.mean(axis=1)
    order = np.argsort(centres, kind="stable")
    for first in range(0, len(spans), NEARBY):
        rows, others = order[first:][:NEARBY], order[max(first - NEARBY, 0) : first + 2 * NEARBY]
        a, b = spans[rows], spans[others]
        overlap = np.where(rows[:, None] == others, 0, tiou(a, b))
        joint = np.maximum(a[:, 1:], b[:, 1]) - np.minimum(a[:, :1], b[:, 0])
        distance = np.abs(centres[rows, None] - centres[others]) / joint
        for column, count, cost in (
            (0, CONTEXTUAL, np.where(overlap > CONTEXTUAL_IOU, -overlap, np.inf)),
            (CONTEXTUAL, SURROUNDING, np.where(intersections(a, b) > 0, np.inf, distance)),
        ):
            best = np.argsort(cost, axis=1, kind="stable")[:, :count]
            found = np.isfinite(np.take_along_axis(cost, best, axis=1))
            table[rows, column : column + best.shape[1]] = np.where(found, others[best], NONE)
    return table


def sample(table: Integers, count: int, rng: np.random.Generator) -> Integers:
    """`count` neighbours for each row, drawn with replacement."""
    present_first = -np.sort(-table, axis=1)
    present = (table != NONE).sum(axis=1, keepdims=True)
    drawn = (rng.random((len(table), count)) * present).astype(int)
    return np.take_along_axis(present_first, drawn, axis=1)


def pooled(features: Tensor, spans: Floats) -> Tensor:
    """The maximum inside each span, and in flanks of half its length: (spans, 3, width)."""
    start, end = spans.T
    half = (end - start) / 2
    edges = np.stack([start - half, start, end, end + half], axis=1)
    firsts = np.floor(edges[:, :3]).clip(0, len(features) - 1).astype(int).ravel()
    stops = np.maximum(np.ceil(edges[:, 1:]).astype(int).ravel(), firsts + 1)
    rows = features.numpy()
    maxima = [rows[first:stop].max(axis=0) for first, stop in zip(firsts, stops, strict=True)]
    return torch.from_numpy(np.stack(maxima)).unflatten(0, (-1, 3))


class Samples(NamedTuple):
    """Proposals of one example, each with the action that it overlaps most."""

    spans: Floats
    neighbours: Integers
    kinds: Integers  # FOREGROUND, INCOMPLETE, BACKGROUND or NONE
    classes: Integers
    actions: Floats


def samples_of(
    example: TrainingExample, foreground_iou: float, incomplete_iou: float, background_iou: float
) -> Samples:
    """The actions themselves count as proposals, and so does all of a stretch without any."""
    assert example.proposals is not None
    own = example.spans if len(example.spans) else np.array([[0.0, len(example.features)]])
    spans = np.concatenate([example.proposals.spans, own])
    if example not in _graphs:
        _graphs[example] = neighbours(spans)
    if not len(example.spans):
        kinds, classes = np.full(len(spans), BACKGROUND), np.zeros(len(spans), int)
        return Samples(spans, _graphs[example], kinds, classes, spans)
    overlaps = tiou(spans, example.spans)
    nearest, iou = overlaps.argmax(axis=1), overlaps.max(axis=1)
    covered = intersections(spans, example.spans).max(axis=1) / np.diff(spans)[:, 0]
    tests = {
        FOREGROUND: iou > foreground_iou,
        INCOMPLETE: (iou < incomplete_iou) & (covered > MIN_COVERED),
        BACKGROUND: iou < background_iou,
    }
    kinds = np.select(list(tests.values()), list(tests), NONE)
    return Samples(spans, _graphs[example], kinds, example.classes[nearest], example.spans[nearest])
