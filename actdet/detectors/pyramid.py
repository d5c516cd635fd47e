"""An anchor-free detector in the class of ActionFormer and TriDet, with a dense head.

At every point of a feature pyramid, the segment head classifies the action and regresses the
distances to its two boundaries, each with a standard deviation. The dense head scores every step.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors import dense
from actdet.detectors.augmentation import Actions, crop_batches
from actdet.detectors.layers import TemporalConv, fast_dropout
from actdet.detectors.network import (
    COMMON_SETTINGS,
    MIN_SCORE,
    EnsembleMember,
    Network,
    Prediction,
    Schedule,
    Settings,
    Share,
    TrainingExample,
    Width,
    action_lengths,
    concatenate,
    weighted_mean,
    width_and_epochs,
)
from actdet.detectors.nms import DUPLICATE_IOU, per_class_nms, soft_nms
from actdet.support.arrays import Floats, Integers
from actdet.timeline import tiou

LEVEL_GAP = 2  # steps of padding between levels, which is the neck's largest dilation
CROP_RANGE = (64, 512)  # steps. Longer actions are left to the dense head
PRIOR_LOGIT = -2.0  # the classifiers' initial bias, since most steps are negative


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


class PointOutputs(NamedTuple):
    """The segment head's outputs. Each is N × points × ..."""

    logits: Tensor
    distances: Tensor  # to the start and to the end, in strides
    log_deviations: Tensor  # of those distances


class PyramidSettings(Settings):
    width: Width = 256
    blocks: Annotated[int, Field(ge=1, le=12)] = 5
    levels: Annotated[int, Field(ge=1, le=12)] = 6
    dropout: Share = 0.3


class ResidualBlock(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), dropout
        self.across, self.within = TemporalConv(width, width, dilation), nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        update = self.within(F.gelu(self.across(self.norm(x) * mask)))
        return x + fast_dropout(update, self.dropout, self.training)


class Pyramid(Network):
    Settings = PyramidSettings
    settings: PyramidSettings
    dense = True

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        s = self.settings
        self.embed = nn.Linear(s.inputs * (1 + s.change), s.width)
        self.trunk = nn.ModuleList(ResidualBlock(s.width, 2**i, s.dropout) for i in range(s.blocks))
        self.step_head = nn.Linear(s.width, s.classes)
        # All levels share the neck and the heads, so what is learnt at one scale serves the others.
        self.neck = nn.ModuleList(
            ResidualBlock(s.width, dilation, s.dropout) for dilation in (1, LEVEL_GAP)
        )
        self.norm = nn.LayerNorm(s.width)
        self.classify, self.locate = nn.Linear(s.width, s.classes), nn.Linear(s.width, 4)
        for layer in (self.step_head, self.classify):
            nn.init.constant_(layer.bias, PRIOR_LOGIT)

    @classmethod
    def suited_to(cls, examples: Sequence[TrainingExample]) -> dict[str, Any]:
        width, epochs = width_and_epochs(examples, smallest_width=64, epochs=60)
        long = np.quantile(action_lengths(examples), 0.9)
        crop = int(np.clip(2 ** round(math.log2(2 * long)), *CROP_RANGE))
        return COMMON_SETTINGS | {
            "width": width,
            "levels": int(math.log2(crop)) - 1,
            "epochs": epochs,
            "learning_rate": 0.128 / width,
            "batch_size": width // 16,
            "crop": crop,
            # Each member is validated on other videos, so five need five videos.
            "members": 1 if width > 64 else 5 if len(examples) >= 5 else 3,
            "stretch": 1.4,
            "input_dropout": 0.6,
        }

    def forward(self, embedded: Tensor, mask: Tensor) -> tuple[Tensor, PointOutputs]:
        """Returns the dense head's logits and the segment head's outputs."""
        x = embedded
        for block in self.trunk:
            x = block(x, mask)
        # The levels are concatenated, with padding between them, so that the neck runs only once.
        levels = [torch.cat([x, mask, torch.ones_like(mask)], dim=-1).mT]
        for _ in range(1, self.settings.levels):
            levels.append(F.avg_pool1d(levels[-1], 2, ceil_mode=True))
        joined = torch.cat([F.pad(level, (0, LEVEL_GAP)) for level in levels], dim=-1).mT
        y, mask, is_point = joined.split([x.shape[-1], 1, 1], dim=-1)
        mask = (mask > 0).to(y.dtype)
        for block in self.neck:
            y = block(y, mask)
        y = self.norm(y[:, is_point[0, :, 0] > 0])
        log_distances, log_deviations = self.locate(y).clamp(-5, 5).chunk(2, dim=-1)
        return self.step_head(x), PointOutputs(
            self.classify(y), 2 * log_distances.exp(), log_deviations
        )

    def losses(
        self, examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        for crops in crop_batches(self, examples, schedule, rng):
            step_logits, outputs = self(self.embed(crops.features), crops.mask)
            grid = point_grid(crops.mask.shape[1], self.settings.levels)
            yield crops.step_loss(step_logits) + point_loss(
                outputs, crops.actions, grid, crops.mask
            )

    @classmethod
    def fuse(
        cls, members: Sequence[EnsembleMember[Self]], proposals: Prediction | None
    ) -> list[Prediction]:
        grid = point_grid(members[0].features.shape[1], members[0].network.settings.levels)
        outputs = weighted_mean(
            members, (network._outputs(features) for network, features, _ in members)
        )
        per_sequence = zip(*(part.numpy() for part in outputs), strict=True)
        return [decode_segments(grid, *parts) for parts in per_sequence]

    def _outputs(self, features: Tensor) -> list[Tensor]:
        embedded = self.in_chunks(self.embed, features)
        step_logits, outputs = self(embedded, torch.ones_like(embedded[..., :1]))
        deviations = outputs.log_deviations.exp()
        return [step_logits.sigmoid(), outputs.logits.sigmoid(), outputs.distances, deviations]


# In strides. A point is positive for an action whose centre is within this radius (centre
# sampling), and whose further boundary is in this regression range. The ranges of neighbouring
# levels overlap, so that variance voting has several predictions of each action.
CENTRE_RADIUS, MIN_DISTANCE, MAX_DISTANCE = 1.5, 1.5, 5.0
TIE_RATIO = 1.1  # a point is also positive for actions this much longer than its shortest


def assign_points(actions: Actions, points: Grid, class_count: int) -> tuple[Floats, Floats]:
    """Label assignment: each point's target classes (points × classes) and distances.

    A point that matches several actions is assigned to the shortest.
    """
    spans, classes = actions
    centres, strides = points.centres[:, None], points.strides[:, None]
    if not len(spans):
        return np.zeros((len(centres), class_count)), np.ones((len(centres), 2))
    before, after = (centres - spans[:, 0]) / strides, (spans[:, 1] - centres) / strides
    further = np.maximum(before, after)
    matches = (
        (np.minimum(before, after) > 0)
        & (np.abs(before - after) / 2 <= CENTRE_RADIUS)
        & ((further >= MIN_DISTANCE) | (strides == 1))
        & ((further <= MAX_DISTANCE) | (strides == strides[-1]))
    )
    lengths = np.where(matches, before + after, np.inf)
    assigned = matches & (lengths <= TIE_RATIO * lengths.min(axis=1, keepdims=True))
    shortest = np.arange(len(centres)), lengths.argmin(axis=1)
    distances = np.stack([before[shortest], after[shortest]], axis=1)
    return (assigned @ np.eye(class_count)[classes]).clip(0, 1), distances


DEVIATION_WEIGHT = 0.1


def point_loss(
    outputs: PointOutputs, actions: Sequence[Actions], points: Grid, mask: Tensor
) -> Tensor:
    """Focal loss for classes, IoU loss for distances, and Laplace likelihood for deviations."""
    assigned = [assign_points(crop, points, outputs.logits.shape[-1]) for crop in actions]
    classes, distances = (mask.new_tensor(np.stack(part)) for part in zip(*assigned, strict=True))
    positive = classes.amax(dim=-1) > 0
    errors = F.binary_cross_entropy_with_logits(outputs.logits, classes, reduction="none")
    focal = errors * (outputs.logits.sigmoid() - classes).square() * mask[:, points.starts]

    predicted, true = outputs.distances[positive], distances[positive]
    iou = torch.minimum(predicted, true).sum(dim=-1) / torch.maximum(predicted, true).sum(dim=-1)
    # The distances are detached, or a large deviation would weaken the regression of hard cases.
    log_deviations = outputs.log_deviations[positive]
    likelihood = (predicted.detach() - true).abs() * torch.exp(-log_deviations) + log_deviations
    total = focal.sum() + (1 - iou).sum() + DEVIATION_WEIGHT * likelihood.sum()
    return total / positive.sum().clamp(min=len(actions))


MIN_CONTRAST = 1e-3
DENSE_DEVIATION = 0.15  # of the boundaries of a span from the dense head, as a share of its length
SPANS_AT_ONCE = 64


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
        parts.append(found.only(scores > MIN_SCORE))
    found = soft_nms(per_class_nms(concatenate(parts), DUPLICATE_IOU, voting=True))
    return replace(found, step_scores=np.stack([dense.smooth(curve) for curve in curves.T], axis=1))


def _segment_head_scores(dense_spans: Floats, point_spans: Floats, point_scores: Floats) -> Floats:
    """Scores each dense span by the maximum, over points, of the point's score times IoU²."""
    scores = np.zeros(len(dense_spans))
    order = np.argsort(dense_spans[:, 0], kind="stable")
    for first in range(0, len(dense_spans), SPANS_AT_ONCE):
        rows = order[first : first + SPANS_AT_ONCE]
        start, end = dense_spans[rows, 0].min(), dense_spans[rows, 1].max()
        near = (point_spans[:, 1] > start) & (point_spans[:, 0] < end)
        support = point_scores[near] * tiou(dense_spans[rows], point_spans[near]) ** 2
        scores[rows] = support.max(axis=1, initial=0)
    return scores
