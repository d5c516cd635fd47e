"""What every architecture offers, and the settings that `--set` and `--config` can change.

Time is counted in steps here: step i spans [i, i + 1).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from actdet.support.arrays import Floats, Integers

Count = Annotated[int, Field(ge=1)]
Width = Annotated[int, Field(ge=2, le=8192)]
Share = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]

MIN_SCORE = 1e-4  # even the whole ranked list ends here
HALF_HOUR = 2800  # steps


class _Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Settings(_Checked):
    """Each architecture adds its own, whose defaults are its paper's."""

    inputs: Count
    classes: Count
    change: bool = False  # also read how fast each feature changes


class Schedule(_Checked):
    """The defaults add nothing to plain training."""

    epochs: Count
    learning_rate: Annotated[float, Field(gt=0)]
    batch_size: Count
    optimiser: Literal["adam", "sgd"] = "adam"
    weight_decay: Amount = 0
    # `plateau` multiplies the rate by `decay_factor` when the loss has not fallen for
    # `decay_epochs`, and `steps` does so every `decay_epochs`, three times.
    decay: Literal["none", "cosine", "plateau", "steps"] = "none"
    decay_factor: Share = 0.1
    decay_epochs: Count = 10
    max_gradient: Amount = 0  # 0 leaves gradients as they are
    average_weights: bool = False

    crop: Annotated[int, Field(ge=0)] = 0  # steps; 0 takes whole videos
    stretch: Annotated[float, Field(ge=1, le=2)] = 1  # the most that time is sped up or slowed
    input_dropout: Share = 0
    scene_swap: Amount = 0  # how far a crop's scene may be moved towards another video's
    mirror: bool = False  # also learn from the mirrored video, where its features can be had

    keep_aside: bool = False  # some footage, for the epoch, the threshold and the intervals
    checks: Count = 1  # epochs that are scored there, of which the best is taken
    members: Annotated[int, Field(ge=1, le=20)] = 1  # networks per stream, each with a fold aside


@dataclass(frozen=True)
class Prediction:
    spans: Floats  # segments × (start, end)
    classes: Integers
    scores: Floats
    deviations: Floats | None = None  # standard deviation of each start and end
    step_scores: Floats | None = None  # steps × classes

    def only(self, segments: Sequence[int] | Integers) -> "Prediction":
        rows = np.array(segments, int)
        deviations = None if self.deviations is None else self.deviations[rows]
        return Prediction(
            self.spans[rows], self.classes[rows], self.scores[rows], deviations, self.step_scores
        )


def concatenate(parts: Sequence[Prediction]) -> Prediction:
    """The segments of all parts, which must all have deviations or all have none."""
    columns = zip(*((p.spans, p.classes, p.scores) for p in parts), strict=True)
    spans, classes, scores = map(np.concatenate, columns)
    deviations = [part.deviations for part in parts if part.deviations is not None]
    return Prediction(spans, classes, scores, np.concatenate(deviations) if deviations else None)


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """A fully labelled stretch of video, in one stream."""

    features: Tensor  # steps × width
    spans: Floats  # actions × (start, end)
    classes: Integers
    proposals: Prediction | None = None
    mirrored: Tensor | None = None  # the features of the mirrored video

    @cached_property
    def scene(self) -> Tensor:
        """The mean feature, which is mostly the room, the light and the people's looks."""
        return self.features.mean(dim=0)


N = TypeVar("N", bound="Network", covariant=True)


class EnsembleMember(NamedTuple, Generic[N]):
    """One network's say in a fused prediction."""

    network: N
    features: Tensor  # of its stream: sequences × steps × width
    weight: float  # those of all voices sum to 1


class Network(nn.Module, ABC):
    Settings: ClassVar[type[Settings]]
    dense: ClassVar[bool]  # whether its predictions have a score for every step
    refines: ClassVar[bool] = False  # whether it needs proposals
    flow_weight: ClassVar[float] = 1  # in fusion, against RGB's 1
    settings: Any  # from which a detector file rebuilds it

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = self.Settings(**settings)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @classmethod
    @abstractmethod
    def suited_to(cls, examples: Sequence[TrainingExample]) -> dict[str, Any]:
        """Settings and a schedule for this amount of footage and these lengths of action."""

    def prepare(self, examples: Sequence[TrainingExample]) -> None:
        """Takes what it needs to know of the examples as a whole, before training."""

    @abstractmethod
    def losses(
        self, examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """The loss of each batch of one epoch."""

    @classmethod
    @abstractmethod
    def fuse(
        cls, members: Sequence[EnsembleMember[Self]], proposals: Prediction | None
    ) -> list[Prediction]:
        """What the voices find together in each sequence, for any number of steps."""

    def predict(self, features: Tensor, proposals: Prediction | None = None) -> list[Prediction]:
        return self.fuse([EnsembleMember(self, features, 1)], proposals)


def weighted_mean(
    members: Sequence[EnsembleMember[Network]], outputs: Iterable[Sequence[Tensor]]
) -> list[Tensor]:
    """The weighted mean of each of the tensors that every voice puts out, on the CPU."""
    weighted = [
        [member.weight * part for part in parts]
        for member, parts in zip(members, outputs, strict=True)
    ]
    return [torch.stack(parts).sum(dim=0).cpu() for parts in zip(*weighted, strict=True)]


def steps_in(examples: Sequence[TrainingExample]) -> int:
    return sum(len(example.features) for example in examples)


def common_settings(examples: Sequence[TrainingExample]) -> dict[str, Any]:
    """What every architecture's own choice starts from."""
    return {
        "weight_decay": 0.05,
        "decay": "cosine",
        "max_gradient": 1,
        "average_weights": True,
        "scene_swap": 1,
        "keep_aside": True,
        "change": True,
        # It doubles the time of extraction, which is worth it while footage is scarce.
        "mirror": steps_in(examples) < 4 * HALF_HOUR,
    }


def scale_to(
    examples: Sequence[TrainingExample], smallest_width: int, epochs: int
) -> tuple[int, int]:
    """A width and a number of epochs, given those that suit half an hour of video.

    From about ten hours on, the width is four times as large, and the epochs are 30.
    """
    half_hours = max(steps_in(examples) / HALF_HOUR, 1)
    doublings = min(int(math.log(half_hours, 4.5)), 2)
    return smallest_width << doublings, max(round(epochs / math.sqrt(half_hours)), 30)


def action_lengths(examples: Sequence[TrainingExample]) -> Floats:
    return np.concatenate([np.diff(example.spans)[:, 0] for example in examples])
