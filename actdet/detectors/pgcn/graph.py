"""P-GCN's proposal graph: its edges, its nodes' pooled features, and their training labels."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from actdet.detectors.example import TrainingExample
from actdet.support.arrays import Floats, Integers
from actdet.timeline import intersections, tiou

if TYPE_CHECKING:
    from actdet.detectors.pgcn import PgcnArchitecture

# Each proposal has contextual edges, to proposals that overlap it, and surrounding edges.
CONTEXTUAL, CONTEXTUAL_IOU, SURROUNDING = 8, 0.7, 2
NEARBY = 1000  # neighbours are sought among this many proposals to either side
NONE = -1  # no neighbour, or no kind


def neighbours(spans: Floats, wanted: Integers | None = None) -> Integers:
    """For each proposal, the 8 that overlap it most and the 2 nearest that do not overlap it.

    Missing neighbours are `NONE`, as are all of those of a proposal that is not `wanted`.
    """
    table = np.full((len(spans), CONTEXTUAL + SURROUNDING), NONE)
    centres = spans.mean(axis=1)
    order = np.argsort(centres, kind="stable")
    for first in range(0, len(spans), NEARBY):
        rows, others = order[first:][:NEARBY], order[max(first - NEARBY, 0) : first + 2 * NEARBY]
        rows = rows if wanted is None else rows[np.isin(rows, wanted)]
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


def sample(spans: Floats, nodes: Integers, count: int, rng: np.random.Generator) -> Integers:
    """`count` neighbours for each of the nodes, drawn with replacement."""
    table = neighbours(spans, nodes)[nodes]
    present = (table != NONE).sum(axis=-1, keepdims=True)
    drawn = (rng.random((*nodes.shape, count)) * present).astype(int)
    return np.take_along_axis(-np.sort(-table), drawn, axis=-1)


def pooled(features: Floats, spans: Floats) -> Floats:
    """Max-pools before, inside and after each span: (spans, 3, width).

    The regions before and after are half as long as the span.
    """
    start, end = spans.T
    half = (end - start) / 2
    edges = np.stack([start - half, start, end, end + half], axis=1)
    firsts = np.floor(edges[:, :3]).clip(0, len(features) - 1).astype(int).ravel()
    stops = np.maximum(np.ceil(edges[:, 1:]).astype(int).ravel(), firsts + 1)
    maxima = [features[first:stop].max(axis=0) for first, stop in zip(firsts, stops, strict=True)]
    return np.reshape(maxima, (len(spans), 3, -1))


FOREGROUND, INCOMPLETE, BACKGROUND = range(3)
MIN_COVERED = 0.01  # the least share of an incomplete proposal that an action covers
MOST_JITTER = 0.8


class LabelledProposals(NamedTuple):
    """Proposals of one example, each with the action that it overlaps most."""

    spans: Floats
    kinds: Integers  # FOREGROUND, INCOMPLETE, BACKGROUND or NONE
    classes: Integers
    actions: Floats
    overlaps: Floats  # the best IoU with an action of each class


def label_proposals(
    example: TrainingExample, settings: "PgcnArchitecture", rng: np.random.Generator
) -> LabelledProposals:
    """Labels an example's proposals as foreground, incomplete or background, by their IoU.

    The true actions are added as proposals. An example without actions adds its whole span instead.
    """
    assert example.proposals is not None
    steps, has_actions = len(example.features), bool(len(example.spans))
    added = example.spans if has_actions else np.array([[0.0, steps]])
    copies = jittered(added.repeat(settings.jittered, axis=0), MOST_JITTER, rng).clip(0, steps)
    spans = np.concatenate([example.proposals.spans, added, copies[np.diff(copies)[:, 0] > 0.1]])
    by_class = np.zeros((len(spans), settings.classes))
    if not has_actions:
        kinds, classes = np.full(len(spans), BACKGROUND), np.zeros(len(spans), int)
        return LabelledProposals(spans, kinds, classes, spans, by_class)
    overlaps = tiou(spans, example.spans)
    np.maximum.at(by_class.T, example.classes, overlaps.T)
    nearest, iou = overlaps.argmax(axis=1), overlaps.max(axis=1)
    covered = intersections(spans, example.spans).max(axis=1) / np.diff(spans)[:, 0]
    conditions = {
        FOREGROUND: iou > settings.foreground_iou,
        INCOMPLETE: (iou < settings.incomplete_iou) & (covered > MIN_COVERED),
        BACKGROUND: iou < settings.background_iou,
    }
    kinds = np.select(list(conditions.values()), list(conditions), NONE)
    return LabelledProposals(
        spans, kinds, example.classes[nearest], example.spans[nearest], by_class
    )


def jittered(spans: Floats, most: float, rng: np.random.Generator) -> Floats:
    """Shifts and scales each span at random. Its deviation is up to `most` of its length."""
    shift, log_ratio = most * rng.random((len(spans), 1)) * rng.normal(size=(2, len(spans), 1))
    lengths = np.diff(spans)
    return spans.mean(axis=1, keepdims=True) + lengths * (shift + np.exp(log_ratio) * [-0.5, 0.5])
