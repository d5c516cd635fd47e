"""What a network learns from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from actdet.detectors.prediction import Prediction
from actdet.support.arrays import Floats, Integers

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """A fully labelled span of a video, in one stream."""

    features: "Tensor"  # steps × width
    spans: Floats  # actions × (start, end)
    classes: Integers
    proposals: Prediction | None = None
    mirrored: "Tensor | None" = None  # the features of the mirrored video

    @cached_property
    def scene(self) -> "Tensor":
        """The mean feature, which mostly encodes the background, lighting and appearance."""
        return self.features.mean(dim=0)


def total_steps(examples: Sequence[TrainingExample]) -> int:
    return sum(len(example.features) for example in examples)
