"""Training batches: stretches of the examples, varied so that they are not learnt by heart."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from actdet.detectors.dense import step_targets
from actdet.detectors.layers import fast_dropout, steps_of
from actdet.detectors.network import Network, Schedule, TrainingExample
from actdet.support.arrays import Floats, Integers

Actions = tuple[Floats, Integers]  # spans, and their classes

# Added to mirrored features, so that "turn left" can be told from a mirrored "turn right".
MIRROR_MARK = 0.15


class Crops(NamedTuple):
    features: Tensor  # N × steps × channels
    mask: Tensor  # N × steps × 1, and 0 on padding
    targets: Tensor  # N × steps × classes
    actions: list[Actions]  # in each crop's own steps, and cut to it

    def step_loss(self, logits: Tensor) -> Tensor:
        """Binary cross-entropy, summed over classes and averaged over the real steps."""
        errors = F.binary_cross_entropy_with_logits(logits, self.targets, reduction="none")
        return (errors * self.mask).sum() / self.mask.sum()


def shuffled_batches(count: int, batch_size: int, rng: np.random.Generator) -> list[Integers]:
    return np.array_split(rng.permutation(count), math.ceil(count / batch_size))


def example_batches(
    examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
) -> Iterator[list[TrainingExample]]:
    """One epoch: each example as often as crops would cover it."""
    draws = [
        example
        for example in examples
        for _ in range(0, len(example.features), schedule.crop or len(example.features))
    ]
    for chosen in shuffled_batches(len(draws), schedule.batch_size, rng):
        yield [draws[index] for index in chosen]


def crops_for(
    network: Network,
    examples: Sequence[TrainingExample],
    schedule: Schedule,
    rng: np.random.Generator,
) -> Iterator[Crops]:
    for batch in example_batches(examples, schedule, rng):
        parts, actions = [], []
        for example in batch:
            start, length, positions = _random_place(len(example.features), schedule, rng)
            read = augmented(example, start, length, network, examples, schedule, rng)
            parts.append(_stretched(read, positions))
            spans = ((example.spans - start) * positions / length).clip(0, positions)
            present = spans[:, 0] < spans[:, 1]
            actions.append((spans[present], example.classes[present]))
        features = pad_sequence(parts, batch_first=True).to(network.device)
        steps = features.shape[1]
        mask = np.arange(steps)[:, None] < np.array([len(part) for part in parts])[:, None, None]
        targets = np.stack([step_targets(*a, steps, network.settings.classes) for a in actions])
        yield Crops(
            fast_dropout(features, schedule.input_dropout),
            features.new_tensor(mask),
            features.new_tensor(targets),
            actions,
        )


def augmented(
    example: TrainingExample,
    start: int,
    length: int,
    network: Network,
    examples: Sequence[TrainingExample],
    schedule: Schedule,
    rng: np.random.Generator,
) -> Tensor:
    """What the network reads of these steps: at times mirrored, and in another scene.

    With few videos, the scene gives the action away. So it is moved towards another video's.
    """
    features, shift = example.features, torch.zeros(())
    if schedule.scene_swap:
        other = examples[int(rng.integers(len(examples)))]
        shift = schedule.scene_swap * rng.random() * (other.scene - example.scene)
    if schedule.mirror and example.mirrored is not None and rng.random() < 0.5:
        features = example.mirrored
        shift = shift + MIRROR_MARK * (1 - 2 * (torch.arange(features.shape[1]) % 2))
    read = steps_of(features, start, start + length, network.settings.change)
    return read + F.pad(shift, (0, read.shape[1] - len(shift))) if shift.dim() else read


def _random_place(steps: int, schedule: Schedule, rng: np.random.Generator) -> tuple[int, int, int]:
    """A crop's start and length, and the number of steps that it is stretched to."""
    size = schedule.crop or steps
    wanted = max(round(size * schedule.stretch ** rng.uniform(-1, 1)), 1)
    length = min(wanted, steps)
    # Drawn beyond the ends and then moved inside, so that the ends are seen as often.
    start = int(np.clip(rng.integers(-length // 2, steps - length // 2 + 1), 0, steps - length))
    return start, length, max(round(length * size / wanted), 1)


def _stretched(features: Tensor, positions: int) -> Tensor:
    steps = len(features)
    if positions == steps:
        return features
    places = ((torch.arange(positions) + 0.5) * steps / positions - 0.5).clamp(0, steps - 1)
    before, after = (features.index_select(0, i.long()) for i in (places, places.ceil()))
    return before.lerp_(after, places.frac()[:, None])
