"""An anchor-free detector in the class of ActionFormer and TriDet, with a dense head.

Every point of a feature pyramid names the action around it, and says how far away its two
boundaries are and how sure those distances are.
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
from actdet.detectors.augmentation import Actions, crops_for
from actdet.detectors.layers import Temporal, embed_in_chunks, fast_dropout
from actdet.detectors.network import (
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
    common_settings,
    concatenate,
    scale_to,
    weighted_mean,
)
from actdet.detectors.nms import SAME_IOU, nms_with_voting, soft_nms
from actdet.support.arrays import Floats, Integers
from actdet.timeline import tiou

# In strides. A point finds an action whose centre is this near, and whose further boundary is in
# this range. The ranges of neighbouring levels overlap, so that an action has several voters.
CENTRE_RADIUS, NEAREST, FURTHEST = 1.5, 1.5, 5.0
SAME_LENGTH = 1.1  # actions within this ratio of the shortest at a point share it
DEVIATION_WEIGHT = 0.1

GAP = 2  # between levels: as far as a layer of the neck reaches
CROP_RANGE = (64, 512)  # steps. Longer actions are left to the dense head
RARE = -2.0  # the logit that every class starts from

MIN_CONTRAST = 1e-3
RUN_DEVIATION = 0.15  # of its length, for a run of the dense curve
RUNS_AT_ONCE = 64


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
def point_grid(steps: int, levels: int) -> Grid:
    starts = [np.arange(0, steps, 2**level) for level in range(levels)]
    strides = np.repeat(2 ** np.arange(levels), [len(level) for level in starts])
    first = np.concatenate(starts)
    return Grid(first, (first + np.minimum(first + strides, steps)) / 2, strides)


def assign_points(actions: Actions, points: Grid, class_count: int) -> tuple[Floats, Floats]:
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


def point_loss(outputs: Points, actions: Sequence[Actions], points: Grid, mask: Tensor) -> Tensor:
    """Focal loss for classes, IoU for distances, and Laplace's likelihood for deviations."""
    assigned = [assign_points(crop, points, outputs.logits.shape[-1]) for crop in actions]
    classes, distances = (mask.new_tensor(np.stack(part)) for part in zip(*assigned, strict=True))
    positive = classes.amax(dim=-1) > 0
    errors = F.binary_cross_entropy_with_logits(outputs.logits, classes, reduction="none")
    focal = errors * (outputs.logits.sigmoid() - classes).square() * mask[:, points.starts]

    ours, true = outputs.distances[positive], distances[positive]
    iou = torch.minimum(ours, true).sum(dim=-1) / torch.maximum(ours, true).sum(dim=-1)
    # Detached, or the network would excuse itself from the boundaries that are hard.
    log_deviations = outputs.log_deviations[positive]
    likelihood = (ours.detach() - true).abs() * torch.exp(-log_deviations) + log_deviations
    total = focal.sum() + (1 - iou).sum() + DEVIATION_WEIGHT * likelihood.sum()
    return total / positive.sum().clamp(min=len(actions))


class PyramidSettings(Settings):
    width: Width = 256
    blocks: Annotated[int, Field(ge=1, le=12)] = 5
    levels: Annotated[int, Field(ge=1, le=12)] = 6
    dropout: Share = 0.3


class Block(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), dropout
        self.across, self.within = Temporal(width, width, dilation), nn.Linear(width, width)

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
        self.trunk = nn.ModuleList(Block(s.width, 2**i, s.dropout) for i in range(s.blocks))
        self.step_head = nn.Linear(s.width, s.classes)
        # All levels share these, so that short actions teach them about long ones.
        self.neck = nn.ModuleList(Block(s.width, dilation, s.dropout) for dilation in (1, GAP))
        self.norm = nn.LayerNorm(s.width)
        self.classify, self.locate = nn.Linear(s.width, s.classes), nn.Linear(s.width, 4)
        for layer in (self.step_head, self.classify):
            nn.init.constant_(layer.bias, RARE)

    @classmethod
    def suited_to(cls, examples: Sequence[TrainingExample]) -> dict[str, Any]:
        width, epochs = scale_to(examples, smallest_width=64, epochs=100)
        long = np.quantile(action_lengths(examples), 0.9)
        crop = int(np.clip(2 ** round(math.log2(2 * long)), *CROP_RANGE))
        return common_settings(examples) | {
            "width": width,
            "levels": int(math.log2(crop)) - 1,
            "epochs": epochs,
            "learning_rate": 0.128 / width,
            "batch_size": width // 16,
            "crop": crop,
            "members": 3 if width == 64 else 1,
            "stretch": 1.4,
            "input_dropout": 0.6,
        }

    def forward(self, embedded: Tensor, mask: Tensor) -> tuple[Tensor, Points]:
        """The dense head's logits, and the segment head's points."""
        x = embedded
        for block in self.trunk:
            x = block(x, mask)
        # The levels are laid end to end, with gaps of padding, and take the neck in one pass.
        levels = [torch.cat([x, mask, torch.ones_like(mask)], dim=-1).mT]
        for _ in range(1, self.settings.levels):
            levels.append(F.avg_pool1d(levels[-1], 2, ceil_mode=True))
        joined = torch.cat([F.pad(level, (0, GAP)) for level in levels], dim=-1).mT
        y, mask, is_point = joined.split([x.shape[-1], 1, 1], dim=-1)
        mask = (mask > 0).to(y.dtype)
        for block in self.neck:
            y = block(y, mask)
        y = self.norm(y[:, is_point[0, :, 0] > 0])
        log_distances, log_deviations = self.locate(y).clamp(-5, 5).chunk(2, dim=-1)
        return self.step_head(x), Points(self.classify(y), 2 * log_distances.exp(), log_deviations)

    def losses(
        self, examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        for crops in crops_for(self, examples, schedule, rng):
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
            members, (network._read(features) for network, features, _ in members)
        )
        per_sequence = zip(*(part.numpy() for part in outputs), strict=True)
        return [decode_segments(grid, *parts) for parts in per_sequence]

    def _read(self, features: Tensor) -> list[Tensor]:
        change = self.settings.change
        embedded = embed_in_chunks(lambda x: self.embed(x.to(self.device)), features, change)
        step_logits, outputs = self(embedded, torch.ones_like(embedded[..., :1]))
        deviations = outputs.log_deviations.exp()
        return [step_logits.sigmoid(), outputs.logits.sigmoid(), outputs.distances, deviations]


def decode_segments(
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
    found = soft_nms(nms_with_voting(concatenate(parts), SAME_IOU, voting=True))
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
