"""The pyramid's points: where they lie, which action each should find, and their loss."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actdet.arrays import Floats, Integers
from actdet.detectors.crops import Actions

# In strides. A point finds an action whose centre is this near, and whose further boundary is in
# this range. The ranges of neighbouring levels overlap, so that an action has several voters.
CENTRE_RADIUS, NEAREST, FURTHEST = 1.5, 1.5, 5.0
SAME_LENGTH = 1.1  # actions within this ratio of the shortest at a point share it
DEVIATION_WEIGHT = 0.1


class Grid(NamedTuple):
    """The points of all levels, finest first, in steps."""

    starts: Integers
    centres: Floats
    strides: Integers


class Points(NamedTuple):
    """What the network says at each: N × points × ..."""

    logits: Tensor
    distances: Tensor  # to the start and to the end, in strides
    log_deviations: Tensor  # of those distances


@lru_cache(maxsize=8)
def grid(steps: int, levels: int) -> Grid:
    starts = [np.arange(0, steps, 2**level) for level in range(levels)]
    strides = np.repeat(2 ** np.arange(levels), [len(level) for level in starts])
    first = np.concatenate(starts)
    return Grid(first, (first + np.minimum(first + strides, steps)) / 2, strides)


def assign(actions: Actions, points: Grid, class_count: int) -> tuple[Floats, Floats]:
    """Each point's classes (points × classes) and distances. The shortest action wins it."""
    spans, classes = actions
    centres, strides = points.centres[:, None], points.strides[:, None]
    if not len(spans):
        return np.zeros((len(centres), class_count)), np.ones((len(centres), 2))
    before, after = (centres - spans[:, 0]) / strides, (spans[:, 1] - centres) / strides
    further = np.maximum(before, after)
    suits = (
        (np.minimum(before, after) > 0)
        & (np.abs(before - after) / 2 <= CENTRE_RADIUS)
        & ((further >= NEAREST) | (strides == 1))
        & ((further <= FURTHEST) | (strides == strides[-1]))
    )
    lengths = np.where(suits, before + after, np.inf)
    wins = suits & (lengths <= SAME_LENGTH * lengths.min(axis=1, keepdims=True))
    shortest = np.arange(len(centres)), lengths.argmin(axis=1)
    distances = np.stack([before[shortest], after[shortest]], axis=1)
    return (wins @ np.eye(class_count)[classes]).clip(0, 1), distances


def loss(said: Points, actions: Sequence[Actions], points: Grid, real: Tensor) -> Tensor:
    """Focal loss for classes, IoU for distances, and Laplace's likelihood for deviations."""
    assigned = [assign(crop, points, said.logits.shape[-1]) for crop in actions]
    classes, distances = (real.new_tensor(np.stack(part)) for part in zip(*assigned, strict=True))
    positive = classes.amax(dim=-1) > 0
    errors = F.binary_cross_entropy_with_logits(said.logits, classes, reduction="none")
    focal = errors * (said.logits.sigmoid() - classes).square() * real[:, points.starts]

    ours, true = said.distances[positive], distances[positive]
    iou = torch.minimum(ours, true).sum(dim=-1) / torch.maximum(ours, true).sum(dim=-1)
    # Detached, or the network would excuse itself from the boundaries that are hard.
    log_deviations = said.log_deviations[positive]
    likelihood = (ours.detach() - true).abs() * torch.exp(-log_deviations) + log_deviations
    total = focal.sum() + (1 - iou).sum() + DEVIATION_WEIGHT * likelihood.sum()
    return total / positive.sum().clamp(min=len(actions))
