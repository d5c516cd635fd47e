"""Boundary uncertainty (Chen et al. 2020). Equation numbers are the paper's, and v is its σ²."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actdet.arrays import Floats
from actdet.timeline import tiou

VOTING_SIGMA = 0.025
LOG_V_RANGE = (math.log(1e-4), 10.0)  # a near-zero variance would win every vote


def improved_kl_loss(error: Tensor, log_v: Tensor) -> Tensor:
    """Eq. 9: e²/(2v) + ½ ln(1 + v)."""
    return error.square() * torch.exp(-log_v) / 2 + F.softplus(log_v) / 2


def expected_squared_error(v: Floats) -> Floats:
    """The error for which `v` minimises eq. 9. Because of the "1 +", that is not v itself."""
    return v**2 / (1 + v)


def reliability(v: Tensor) -> Tensor:
    """Eq. 15, for (..., proposals, start and end). It would give a lone proposal 0, not 1."""
    if v.shape[-2] == 1:
        return torch.ones_like(v[..., 0])
    return (1 - v.softmax(dim=-2)).prod(dim=-1)


def detection_score(overlap: Tensor, probability: Tensor, v: Tensor | None) -> Tensor:
    """Eq. 14, for every class: probability is (..., proposals, classes). Without v, eq. 15 is 1."""
    return (overlap.clamp(0, 1) * (1 if v is None else reliability(v)))[..., None] * probability


def vote(kept: Floats, voters: Floats, v: Floats) -> Floats:
    """Eq. 16: each boundary becomes a mean over voters, weighted by overlap and certainty."""
    overlap = tiou(kept[None], voters)[0]
    closeness = np.exp(-((1 - overlap) ** 2) / VOTING_SIGMA) * (overlap > 0)
    weights = closeness[:, None] / v
    voted = (weights * voters).sum(axis=0) / weights.sum(axis=0)
    return voted if voted[0] < voted[1] else kept
