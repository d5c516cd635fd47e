"""Turns a network's deviations into intervals that hold 90% of the true boundaries."""

import math
from dataclasses import dataclass

import numpy as np

from actdet.arrays import Floats

COVERAGE = 0.9
MIN_BOUNDARIES = 9  # with fewer, no finite interval can promise 90%
# Networks learn their deviations on footage that they fit well, and so spread them too widely.
POWER = 1 / 3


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
