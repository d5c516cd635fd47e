"""What every architecture offers. Time is counted in steps here: step i spans [i, i + 1)."""

import math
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
    batch_size: int
    input_dropout: float = 0.0
    weight_decay: float = 0.05


class Network(nn.Module, ABC):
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
    def for_examples(cls, examples: Sequence[Example], classes: int) -> tuple[Self, Schedule]:
        """An untrained network and a schedule that suit the examples."""

    @abstractmethod
    def losses(
        self, examples: Sequence[Example], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """The loss of each batch of one epoch."""

    @abstractmethod
    def predict(self, features: Tensor) -> list[Prediction]:
        """A prediction per sequence of (sequences, steps, width), for any number of steps."""


def scale_to(examples: Sequence[Example], smallest_width: int, epochs: int) -> tuple[int, int]:
    """A width and a number of epochs, given those that suit half an hour of video.

    From about ten hours on, the width is four times as large, and the epochs are 30.
    """
    half_hours = max(sum(len(example.features) for example in examples) / 2800, 1)
    doublings = min(int(math.log(half_hours, 4.5)), 2)
    return smallest_width << doublings, max(round(epochs / math.sqrt(half_hours)), 30)


def drop_inputs(features: Tensor, share: float) -> Tensor:
    """Dropout, which is what keeps a few hundred segments from being learnt by heart."""
    # F.dropout takes about half as long again on a CPU.
    return features * (torch.rand_like(features) >= share) / (1 - share) if share else features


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
