"""The pyramid's network, and its label assignment and loss."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors.augmentation import Actions, crop_batches
from actdet.detectors.example import TrainingExample
from actdet.detectors.layers import TemporalConv, fast_dropout
from actdet.detectors.network import (
    COMMON_SETTINGS,
    Network,
    Schedule,
    action_lengths,
    width_and_epochs,
)
from actdet.detectors.pyramid import Grid, PyramidArchitecture, point_grid
from actdet.support.arrays import Floats

LEVEL_GAP = 2  # steps of padding between levels, which is the neck's largest dilation
CROP_RANGE = (64, 512)  # steps. Longer actions are left to the dense head
PRIOR_LOGIT = -2.0  # the classifiers' initial bias, since most steps are negative


class PointOutputs(NamedTuple):
    """The segment head's outputs. Each is N × points × ..."""

    logits: Tensor
    distances: Tensor  # to the start and to the end, in strides
    log_deviations: Tensor  # of those distances


class ResidualBlock(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), dropout
        self.across, self.within = TemporalConv(width, width, dilation), nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        update = self.within(F.gelu(self.across(self.norm(x) * mask)))
        return x + fast_dropout(update, self.dropout, self.training)


class Pyramid(Network):
    Settings = PyramidArchitecture
    settings: PyramidArchitecture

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

    def outputs(self, features: Tensor) -> list[Tensor]:
        embedded = self.embed(features)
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
