"""The PyTorch side of every architecture: its layers, its loss and its training schedule."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from actdet.detectors.architecture import (
    Architecture,
    Count,
    Member,
    NonNegative,
    Share,
    StrictModel,
)
from actdet.detectors.example import TrainingExample, total_steps
from actdet.runtimes.devices import failures_of, limit_torch_threads
from actdet.support.arrays import Floats


class Schedule(StrictModel):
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


class Network(nn.Module, Member):
    """The base class of all networks. A pass is a method that gives a list of tensors."""

    Settings: ClassVar[type[Architecture]]

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = self.Settings(**settings)

    @classmethod
    def without_weights(cls, settings: Architecture) -> Self:
        """On the meta device, settings that do not fit a file's tensors cost no memory."""
        with torch.device("meta"), _WithoutDraws():
            return cls(**settings.model_dump()).eval()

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

    def run(self, name: str, inputs: Floats, *others: Any) -> list[Floats]:
        limit_torch_threads()
        with torch.inference_mode(), failures_of(str(self.device)):
            outputs = getattr(self, name)(torch.from_numpy(inputs).to(self.device), *others)
            return [output.cpu().numpy() for output in outputs]

    def arrays(self) -> dict[str, Floats]:
        return {name: x.cpu().contiguous().numpy() for name, x in self.state_dict().items()}


HALF_HOUR = 2800  # steps
WIDER_EVERY = 4.5  # a network's width doubles whenever the training set grows by this factor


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
    doublings = min(int(math.log(half_hours, WIDER_EVERY)), 2)
    return smallest_width << doublings, max(round(epochs / math.sqrt(half_hours)), 30)


def action_lengths(examples: Sequence[TrainingExample]) -> Floats:
    return np.concatenate([np.diff(example.spans)[:, 0] for example in examples])


class _WithoutDraws(TorchFunctionMode):
    """Skips drawing normal weights, which on the meta device imports PyTorch's slow compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ == "normal_":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})
