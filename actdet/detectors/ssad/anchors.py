"""Tb-SSAD's anchors, their matching and the loss. Positions are in window units, from 0 to 1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actdet.detectors.augmentation import Actions
from actdet.detectors.ssad import SsadArchitecture
from actdet.detectors.uncertainty import improved_kl_loss
from actdet.support.arrays import Flags, Floats, Integers
from actdet.timeline import tiou

CELLS = (16, 8, 4)
RATIOS = (0.5, 0.75, 1.0, 1.5, 2.0)
ANCHORS = [((i + 0.5) / n, ratio / n) for n in CELLS for i in range(n) for ratio in RATIOS]
POSITIVE_IOU = 0.5
NEAR_MISS_IOU = 0.2
MIN_FORCED_LENGTH = 1 / 100  # shorter actions are for shorter windows
MIN_INSIDE = 0.9  # the share of an action that must lie in a window for it to be a target there
SMOOTH_L1_GAIN = 20  # Decouple-SSAD weights its boundary loss by 10, and the paper by 0.5


class AnchorOutputs(NamedTuple):
    """A branch's predictions. Each is windows × anchors × ..."""

    logits: Tensor  # background first
    overlap: Tensor
    spans: Tensor
    log_v: Tensor  # of start and end


def decode(offsets: Tensor) -> Tensor:
    """Eq. 4: (..., anchors, (Δc, Δw)) to (..., anchors, (start, end))."""
    anchor_centre, anchor_width = offsets.new_tensor(ANCHORS).unbind(-1)
    centre = anchor_centre + 0.1 * anchor_width * offsets[..., 0]
    width = anchor_width * torch.exp((0.1 * offsets[..., 1]).clamp(-4, 4))
    return torch.stack([centre - width / 2, centre + width / 2], dim=-1)


def is_inside(spans: Floats) -> Flags:
    """Which actions lie far enough inside a window to be its targets."""
    return np.diff(spans.clip(0, 1))[:, 0] > MIN_INSIDE * np.diff(spans)[:, 0]


def assign_targets(
    predicted: Floats, actions: Actions, forced: bool
) -> tuple[Floats, Integers, Floats]:
    """Matches a window's decoded anchors to its actions.

    Returns each anchor's IoU with its action, its target class (0 is background) and its target
    span. With `forced`, every action also gets the anchor that overlaps it most, however little.
    Otherwise an action that is shorter than the anchors, or that coincides with another, would have
    none.
    """
    targets = is_inside(actions[0])
    spans, classes = actions[0][targets].clip(0, 1), actions[1][targets]
    if not len(spans):
        return np.zeros(len(predicted)), np.zeros(len(predicted), int), np.zeros_like(predicted)
    overlaps = tiou(predicted, spans)
    nearest = overlaps.argmax(axis=1)
    positive = overlaps.max(axis=1) > POSITIVE_IOU
    is_forced = np.zeros(len(predicted), bool)
    for action in np.flatnonzero(forced & (np.diff(spans)[:, 0] >= MIN_FORCED_LENGTH)):
        best = np.where(is_forced, -1, overlaps[:, action]).argmax()
        nearest[best], is_forced[best] = action, True
    iou = overlaps[np.arange(len(predicted)), nearest]
    return iou, np.where(positive | is_forced, classes[nearest] + 1, 0), spans[nearest]


def loss(
    outputs: AnchorOutputs,
    actions: Sequence[Actions],
    settings: SsadArchitecture,
    rng: np.random.Generator,
) -> Tensor:
    """Eq. 13. `actions` are in each window's units."""
    decoded = outputs.spans.detach().cpu().numpy()
    matches = [
        assign_targets(*pair, settings.forced_match) for pair in zip(decoded, actions, strict=True)
    ]
    iou, classes, spans = (
        outputs.overlap.new_tensor(np.stack(part)) for part in zip(*matches, strict=True)
    )
    positive = classes > 0
    hard = ~positive & (outputs.overlap > POSITIVE_IOU)
    easy = ~positive & ~hard
    # Hard negative mining: easy negatives are sampled until negatives and positives are as many.
    # A batch without actions still gets about one for each window.
    wanted = max(int(positive.sum() - hard.sum()), len(actions))
    drawn = iou.new_tensor(rng.random(iou.shape)) * easy.sum() < wanted
    selected = positive | hard | (easy & drawn)

    def mean(values: Tensor, where: Tensor) -> Tensor:
        return values[where].sum() / where.sum().clamp(min=1)

    if settings.kl_loss:
        regression = improved_kl_loss(outputs.spans - spans, outputs.log_v)  # eq. 10
    else:
        regression = SMOOTH_L1_GAIN * F.smooth_l1_loss(outputs.spans, spans, reduction="none")
    classification = F.cross_entropy(outputs.logits.mT, classes.long(), reduction="none")  # eq. 11
    overlap_loss = F.mse_loss if settings.overlap == "tb-ssad" else F.smooth_l1_loss  # eq. 12
    overlap = overlap_loss(outputs.overlap, iou, reduction="none")
    return (
        settings.boundary_weight * mean(regression.sum(dim=-1), positive)
        + mean(classification, selected)
        + 10 * mean(overlap, selected | (settings.near_misses & (iou > NEAR_MISS_IOU)))
    )
