"""Boundary uncertainty (Chen et al. 2020), and the calibration of boundary intervals.

Equation numbers are the paper's, and v is its σ².
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actdet.support.arrays import Floats
from actdet.timeline import tiou

LOG_V_RANGE = (math.log(1e-4), 10.0)  # a near-zero variance would dominate variance voting
VOTING_SIGMA = 0.025  # in eq. 16


def improved_kl_loss(error: Tensor, log_v: Tensor) -> Tensor:
    """Eq. 9: e²/(2v) + ½ ln(1 + v)."""
    return error.square() * torch.exp(-log_v) / 2 + F.softplus(log_v) / 2


def expected_squared_error(v: Floats) -> Floats:
    """The squared error for which `v` minimises eq. 9. Because of the "1 +", it is not v itself."""
    return v**2 / (1 + v)


def reliability(v: Tensor) -> Tensor:
    """Eq. 15, for v of shape (..., proposals, 2). A lone proposal gets 1, where eq. 15 gives 0."""
    if v.shape[-2] == 1:
        return torch.ones_like(v[..., 0])
    return (1 - v.softmax(dim=-2)).prod(dim=-1)


def detection_score(overlap: Tensor, probability: Tensor, v: Tensor | None) -> Tensor:
    """Eq. 14, for every class: probability is (..., proposals, classes). Without v, eq. 15 is 1."""
    return (overlap.clamp(0, 1) * (1 if v is None else reliability(v)))[..., None] * probability


def variance_vote(kept: Floats, neighbours: Floats, v: Floats) -> Floats:
    """Eq. 16: each boundary becomes the neighbours' mean, weighted by IoU and inverse variance."""
    overlap = tiou(kept[None], neighbours)[0]
    closeness = np.exp(-((1 - overlap) ** 2) / VOTING_SIGMA) * (overlap > 0)
    weights = closeness[:, None] / v
    voted = (weights * neighbours).sum(axis=0) / weights.sum(axis=0)
    return voted if voted[0] < voted[1] else kept


@dataclass(frozen=True)
class Calibration:
    """Turns deviations into 90% intervals. The default assumes normally distributed errors."""

    scale: float = 1.645
    power: float = 1.0

    def half_width(self, deviations: Floats) -> Floats:
        """How far an interval extends to either side, in steps."""
        return self.scale * deviations**self.power


COVERAGE = 0.9
MIN_BOUNDARIES = 9  # with fewer, no finite interval can promise 90%
# Deviations are learnt on the training set, and vary more than the errors on new videos do. This
# power compresses their range.
POWER = 1 / 3


def calibrate(deviations: Floats, errors: Floats) -> Calibration | None:
    """Split conformal prediction, from the boundary errors on held-out data."""
    if errors.size < MIN_BOUNDARIES:
        return None
    ratios = np.sort(np.abs(errors) / deviations**POWER, axis=None)
    return Calibration(float(ratios[math.ceil(COVERAGE * (ratios.size + 1)) - 1]), POWER)
