"""Boundary uncertainty (Chen et al. 2020), and the calibration of boundary intervals.

Equation numbers are the paper's, and v is its σ².
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from actdet.detectors.prediction import Prediction
from actdet.support.arrays import Floats, softmax
from actdet.timeline import tiou

if TYPE_CHECKING:
    from torch import Tensor

LOG_V_RANGE = (math.log(1e-4), 10.0)  # a near-zero variance would dominate variance voting
VOTING_SIGMA = 0.025  # in eq. 16


def improved_kl_loss(error: "Tensor", log_v: "Tensor") -> "Tensor":
    """Eq. 9: e²/(2v) + ½ ln(1 + v)."""
    return error.square() * (-log_v).exp() / 2 + log_v.exp().log1p() / 2


def expected_squared_error(v: Floats) -> Floats:
    """The squared error for which `v` minimises eq. 9. Because of the "1 +", it is not v itself."""
    return v**2 / (1 + v)


def reliability(v: Floats) -> Floats:
    """Eq. 15, for v of shape (..., proposals, 2). A lone proposal gets 1, where eq. 15 gives 0."""
    if v.shape[-2] == 1:
        return np.ones_like(v[..., 0])
    return (1 - softmax(v, -2)).prod(axis=-1)


def detection_score(overlap: Floats, probability: Floats, v: Floats | None) -> Floats:
    """Eq. 14, for every class: probability is (..., proposals, classes). Without v, eq. 15 is 1."""
    return (overlap.clip(0, 1) * (1 if v is None else reliability(v)))[..., None] * probability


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
    power: float = 1.0  # of the deviation
    length_power: float = 0.0  # of the segment's length
    factors: list[list[float]] | None = None  # for the start and for the end of each class

    def half_widths(self, found: Prediction) -> Floats:
        """How far the interval of each start and end extends to either side, in steps."""
        assert found.deviations is not None
        factors = np.array(self.factors)[found.classes] if self.factors else 1
        lengths = np.diff(found.spans)
        return self.scale * factors * found.deviations**self.power * lengths**self.length_power


COVERAGE = 0.9
MIN_BOUNDARIES = 9  # with fewer, no finite interval can promise 90%
RIDGE = 30  # a class needs about this many boundaries for its own errors to count by half


def calibrate(found: Prediction, errors: Floats, class_count: int) -> Calibration | None:
    """Learns from held-out segments and their boundary errors which boundaries are doubtful.

    A ridge regression predicts the logarithm of an error from the network's deviation, the length
    and the class. Conformal prediction then scales its leave-one-out predictions to the coverage.
    """
    assert found.deviations is not None
    if errors.size < MIN_BOUNDARIES:
        return None
    sizes = np.abs(errors).ravel()
    kinds = np.add.outer(2 * found.classes, [0, 1]).ravel()
    logs = np.log([found.deviations.ravel(), np.diff(found.spans).repeat(2)]).T
    design = np.column_stack([logs, np.eye(2 * class_count)[kinds]])
    # The offset keeps the errors that are nearly zero by luck from dominating the logarithms.
    targets = np.log(sizes + np.median(sizes) / 2 + 1e-6)
    centre = design.mean(axis=0)
    design, targets = design - centre, targets - targets.mean()
    solver = np.linalg.solve(design.T @ design + RIDGE * np.eye(len(centre)), design.T)
    weights, leverages = solver @ targets, (design * solver.T).sum(axis=1)
    left_out = (design @ weights - leverages * targets) / (1 - leverages)
    ratios = np.sort(sizes / np.exp(left_out))
    scale = ratios[math.ceil(COVERAGE * (len(ratios) + 1)) - 1] / np.exp(centre @ weights)
    factors = np.exp(weights[2:]).reshape(-1, 2)
    return Calibration(float(scale), float(weights[0]), float(weights[1]), factors.tolist())
