"""Boundary uncertainty (Chen et al. 2020). Equation numbers are the paper's, and v is its σ²."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actdet.support.arrays import Floats
from actdet.timeline import tiou

VOTING_SIGMA = 0.025
LOG_V_RANGE = (math.log(1e-4), 10.0)  # a near-zero variance would win every vote

COVERAGE = 0.9
MIN_BOUNDARIES = 9  # with fewer, no finite interval can promise 90%
# Networks learn their deviations on footage that they fit well, and so spread them too widely.
POWER = 1 / 3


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


def variance_vote(kept: Floats, voters: Floats, v: Floats) -> Floats:
    """Eq. 16: each boundary becomes a mean over voters, weighted by overlap and certainty."""
    overlap = tiou(kept[None], voters)[0]
    closeness = np.exp(-((1 - overlap) ** 2) / VOTING_SIGMA) * (overlap > 0)
    weights = closeness[:, None] / v
    voted = (weights * voters).sum(axis=0) / weights.sum(axis=0)
    return voted if voted[0] < voted[1] else kept


@dataclass(frozen=True)
class Calibration:
    """The default takes deviations at their word, as those of a normal distribution."""

    scale: float = 1.645
    power: float = 1.0

    def reach(self, deviations: Floats) -> Floats:
        """How far an interval extends to either side, in steps."""
        return self.scale * deviations**self.power


def calibrate(deviations: Floats, errors: Floats) -> Calibration | None:
    """Split conformal prediction, from boundaries that the network did not learn from."""
    if errors.size < MIN_BOUNDARIES:
        return None
    ratios = np.sort(np.abs(errors) / deviations**POWER, axis=None)
    return Calibration(float(ratios[math.ceil(COVERAGE * (ratios.size + 1)) - 1]), POWER)
