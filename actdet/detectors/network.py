"""What every architecture offers. Time is counted in steps here: step i spans [i, i + 1)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.arrays import Floats, Integers

MIN_SCORE = 1e-4  # even the whole ranked list ends here


@dataclass(frozen=True)
class Example:
    """A fully labelled stretch of video."""

    features: Tensor  # steps × width
    spans: Floats  # actions × (start, end)
    classes: Integers


@dataclass(frozen=True)
class Prediction:
    spans: Floats  # segments × (start, end)
    classes: Integers
    scores: Floats
    deviations: Floats | None = None  # standard deviation of each start and end
    step_scores: Floats | None = None  # steps × classes


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float
    weight_decay: float = 0.05


class Network(nn.Module, ABC):
    schedule: ClassVar[Schedule]
    dense: ClassVar[bool]  # whether its predictions have a score for every step

    def __init__(self, **settings: Any) -> None:
        """`settings` are the subclass's own arguments, from which a detector file rebuilds it."""
        super().__init__()
        self.settings = settings

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @classmethod
    @abstractmethod
    def for_examples(cls, examples: Sequence[Example], classes: int) -> Self:
        """An untrained network that suits the examples."""

    @abstractmethod
    def losses(self, examples: Sequence[Example], rng: np.random.Generator) -> Iterator[Tensor]:
        """The loss of each batch of one epoch."""

    @abstractmethod
    def predict(self, features: Tensor) -> list[Prediction]:
        """A prediction per sequence of (sequences, steps, width), for any number of steps."""


def resample(features: Tensor, start: int, length: int, positions: int) -> Tensor:
    """Steps [start, start + length) of (N, steps, width) as (N, width, positions).

    Steps outside the sequence are zero.
    """
    steps = features.shape[1]
    inside = features[:, max(start, 0) : start + length].transpose(1, 2)
    window = F.pad(inside, (max(-start, 0), max(start + length - steps, 0)))
    if length > positions:
        return F.adaptive_avg_pool1d(window, positions)
    return F.interpolate(window, positions, mode="linear")
