"""The interface of every architecture, and the settings that `--set` and `--config` can change.

Time is counted in steps here: step i spans [i, i + 1).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from actdet.detectors.layers import input_steps
from actdet.support.arrays import Flags, Floats, Integers

Count = Annotated[int, Field(ge=1)]
Width = Annotated[int, Field(ge=2, le=8192)]
Share = Annotated[float, Field(ge=0, lt=1)]
NonNegative = Annotated[float, Field(ge=0)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Settings(_StrictModel):
    """What defines a network. Each architecture adds its own, with its paper's defaults."""

    inputs: Count
    classes: Count
    change: bool = False  # append each feature's temporal differences to the input


class Schedule(_StrictModel):
    """How a network is trained. By default there is no regularisation and no augmentation."""

    epochs: Count
    learning_rate: Annotated[float, Field(gt=0)]
    batch_size: Count
    optimiser: Literal["adam", "sgd"] = "adam"
    weight_decay: NonNegative = 0
    # `plateau` multiplies the rate by `decay_factor` when the loss has not fallen for
    # `decay_epochs`, and `steps` does so every `decay_epochs`, three times.
    decay: Literal["none", "cosine", "plateau", "steps"] = "none"
    decay_factor: Share = 0.1
    decay_epochs: Count = 10
    max_gradient: NonNegative = 0  # the norm that gradients are clipped to; 0 does not clip
    average_weights: bool = False  # use a moving average of the weights

    # Augmentation.
    crop: Annotated[int, Field(ge=0)] = 0  # steps; 0 takes whole videos
    stretch: Annotated[float, Field(ge=1, le=2)] = 1  # the most that time is sped up or slowed
    input_dropout: Share = 0
    scene_swap: NonNegative = 0  # how far features may be shifted towards another video's mean
    mirror: bool = False  # horizontal flip, where the mirrored video's features are available

    keep_aside: bool = False  # hold out a validation set, for the epoch, threshold and intervals
    decode: bool = False  # tune a threshold for each label, and decode exclusive ones as states
    checks: Count = 1  # how many epochs are validated; the best of them is kept
    members: Annotated[int, Field(ge=1, le=20)] = 1  # the ensemble's networks for each stream


INPUT_DEVIATION = 0.3  # that standardised features are given. It is about that of I3D's own
MIN_SCORE = 1e-4  # segments that score less are dropped, even with --threshold 0
STEPS_AT_ONCE = 8192  # bounds the memory that a long video takes


@dataclass(frozen=True)
class Prediction:
    """The segments that a network finds in one sequence."""

    spans: Floats  # segments × (start, end)
    classes: Integers
    scores: Floats
    deviations: Floats | None = None  # standard deviation of each start and end
    step_scores: Floats | None = None  # steps × classes

    def only(self, rows: list[int] | Integers | Flags) -> "Prediction":
        """A copy of these segments."""
        deviations = None if self.deviations is None else self.deviations[rows]
        return Prediction(
            self.spans[rows], self.classes[rows], self.scores[rows], deviations, self.step_scores
        )


def concatenate(parts: Sequence[Prediction]) -> Prediction:
    """Joins the segments of all parts. Either every part has deviations, or none has."""
    columns = zip(*((p.spans, p.classes, p.scores) for p in parts), strict=True)
    spans, classes, scores = map(np.concatenate, columns)
    deviations = [part.deviations for part in parts if part.deviations is not None]
    return Prediction(spans, classes, scores, np.concatenate(deviations) if deviations else None)


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """A fully labelled span of a video, in one stream."""

    features: Tensor  # steps × width
    spans: Floats  # actions × (start, end)
    classes: Integers
    proposals: Prediction | None = None
    mirrored: Tensor | None = None  # the features of the mirrored video

    @cached_property
    def scene(self) -> Tensor:
        """The mean feature, which mostly encodes the background, lighting and appearance."""
        return self.features.mean(dim=0)


N = TypeVar("N", bound="Network", covariant=True)


class EnsembleMember(NamedTuple, Generic[N]):
    """One network of an ensemble, with its input and its weight in the fusion."""

    network: N
    features: Tensor  # of its stream: sequences × steps × width
    weight: float  # the weights of all members sum to 1


class Network(nn.Module, ABC):
    """The base class of all architectures."""

    Settings: ClassVar[type[Settings]]
    dense: ClassVar[bool]  # whether its predictions have a score for every step
    refines: ClassVar[bool] = False  # whether it needs proposals
    flow_weight: ClassVar[float] = 1  # the flow stream's weight in the fusion; other streams have 1
    settings: Any  # stored in the detector file, which rebuilds the network from them

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = self.Settings(**settings)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @classmethod
    @abstractmethod
    def suited_to(cls, examples: Sequence[TrainingExample]) -> dict[str, Any]:
        """Chooses settings and a schedule for this amount of video and these action lengths."""

    def prepare(self, examples: Sequence[TrainingExample]) -> None:
        """Computes any statistics of the training set that the network needs, before training."""

    @abstractmethod
    def losses(
        self, examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """Yields the loss of each batch of one epoch."""

    @classmethod
    @abstractmethod
    def fuse(
        cls, members: Sequence[EnsembleMember[Self]], proposals: Prediction | None
    ) -> list[Prediction]:
        """Runs the members and fuses their outputs into one prediction for each sequence.

        It must take sequences of any length.
        """

    def predict(self, features: Tensor, proposals: Prediction | None = None) -> list[Prediction]:
        return self.fuse([EnsembleMember(self, features, 1)], proposals)

    def attention(self, features: Tensor) -> Floats | None:
        """The attention that each step receives, for a figure: layers × steps, if it has any."""
        return None

    def in_chunks(
        self, function: Callable[[Tensor], Tensor], features: Tensor, context: int = 0
    ) -> Tensor:
        """Applies `function` to the network's input for sequences of any length.

        The chunks overlap by `context`, its receptive field, so the result is that of one pass.
        """
        sequences, steps, _ = features.shape
        chunk, change = max(STEPS_AT_ONCE // sequences, 16 * context, 1), self.settings.change
        parts = []
        for start in range(0, steps, chunk):
            inputs = input_steps(features, start - context, start + chunk + context, change)
            parts.append(function(inputs.to(self.device))[:, min(start, context) :][:, :chunk])
        return torch.cat(parts, dim=1)


def weighted_mean(
    members: Sequence[EnsembleMember[Network]], outputs: Iterable[Sequence[Tensor]]
) -> list[Tensor]:
    """Averages each output over the members, by their weights. The results are on the CPU."""
    weighted = [
        [member.weight * part for part in parts]
        for member, parts in zip(members, outputs, strict=True)
    ]
    return [torch.stack(parts).sum(dim=0).cpu() for parts in zip(*weighted, strict=True)]


HALF_HOUR = 2800  # steps


def total_steps(examples: Sequence[TrainingExample]) -> int:
    return sum(len(example.features) for example in examples)


# What every architecture's `suited_to` starts from.
COMMON_SETTINGS: dict[str, Any] = {
    "weight_decay": 0.05,
    "decay": "cosine",
    "max_gradient": 1,
    "average_weights": True,
    "scene_swap": 1,
    "keep_aside": True,
    "decode": True,
    "change": True,
    "mirror": True,
}


def width_and_epochs(
    examples: Sequence[TrainingExample], smallest_width: int, epochs: int
) -> tuple[int, int]:
    """Scales the width and the epochs that suit half an hour of video to the training set.

    From about ten hours on, the network is four times as wide and trains for 30 epochs.
    """
    half_hours = max(total_steps(examples) / HALF_HOUR, 1)
    doublings = min(int(math.log(half_hours, 4.5)), 2)
    return smallest_width << doublings, max(round(epochs / math.sqrt(half_hours)), 30)


def action_lengths(examples: Sequence[TrainingExample]) -> Floats:
    return np.concatenate([np.diff(example.spans)[:, 0] for example in examples])
