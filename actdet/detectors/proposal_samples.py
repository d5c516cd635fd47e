"""Sorts an example's proposals into the three kinds that P-GCN learns from."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from actdet.arrays import Floats, Integers
from actdet.detectors.network import Example
from actdet.detectors.proposal_graph import NONE, neighbours
from actdet.timeline import intersections, tiou

FOREGROUND, INCOMPLETE, BACKGROUND = range(3)
MIN_COVERED = 0.01  # of an incomplete proposal, by an action

# Building a graph takes far longer than a step of training.
_graphs: WeakKeyDictionary[Example, Integers] = WeakKeyDictionary()


class Samples(NamedTuple):
    """Proposals of one example, each with the action that it overlaps most."""

    spans: Floats
    neighbours: Integers
    kinds: Integers  # FOREGROUND, INCOMPLETE, BACKGROUND or NONE
    classes: Integers
    actions: Floats


def samples_of(
    example: Example, foreground_iou: float, incomplete_iou: float, background_iou: float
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
