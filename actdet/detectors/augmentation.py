"""Training batches and data augmentation: crops, time stretch, mirroring and scene swap."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from actdet.detectors.dense import step_targets
from actdet.detectors.example import TrainingExample
from actdet.detectors.layers import fast_dropout
from actdet.detectors.network import Network, Schedule
from actdet.detectors.prediction import Prediction
from actdet.detectors.sequences import input_steps, stretched
from actdet.support.arrays import Floats, Integers

Actions = tuple[Floats, Integers]  # spans, and their classes


class Crops(NamedTuple):
    """A batch of crops, padded to one length."""

    features: Tensor  # N × steps × channels
    mask: Tensor  # N × steps × 1, and 0 on padding
    targets: Tensor  # N × steps × classes
    actions: list[Actions]  # relative to each crop, and clipped to it

    def step_loss(self, logits: Tensor) -> Tensor:
        """Binary cross-entropy, summed over classes and averaged over the unmasked steps."""
        errors = F.binary_cross_entropy_with_logits(logits, self.targets, reduction="none")
        return (errors * self.mask).sum() / self.mask.sum()


def shuffled_batches(count: int, batch_size: int, rng: np.random.Generator) -> list[Integers]:
    return np.array_split(rng.permutation(count), math.ceil(count / batch_size))


def example_batches(
    examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
) -> Iterator[list[TrainingExample]]:
    """The batches of one epoch. An example is drawn once for each crop that fits into it."""
    draws = [
        example
        for example in examples
        for _ in range(0, len(example.features), schedule.crop or len(example.features))
    ]
    for chosen in shuffled_batches(len(draws), schedule.batch_size, rng):
        yield [draws[index] for index in chosen]


def crop_batches(
    network: Network,
    examples: Sequence[TrainingExample],
    schedule: Schedule,
    rng: np.random.Generator,
) -> Iterator[Crops]:
    """One epoch of augmented random crops, with their masks and targets."""
    for batch in example_batches(examples, schedule, rng):
        parts, actions = [], []
        for example in batch:
            crop = random_crop(example, network, examples, schedule, rng)
            parts.append(crop.features)
            actions.append((crop.spans, crop.classes))
        features = pad_sequence(parts, batch_first=True)
        steps = features.shape[1]
        mask = np.arange(steps)[:, None] < np.array([len(part) for part in parts])[:, None, None]
        targets = np.stack([step_targets(*a, steps, network.settings.classes) for a in actions])
        yield Crops(
            fast_dropout(features, schedule.input_dropout),
            features.new_tensor(mask),
            features.new_tensor(targets),
            actions,
        )


# Added to mirrored features, so that "turn left" can be told from a mirrored "turn right".
MIRROR_OFFSET = 0.15


def augmented(
    example: TrainingExample,
    start: int,
    length: int,
    network: Network,
    examples: Sequence[TrainingExample],
    schedule: Schedule,
    rng: np.random.Generator,
) -> Tensor:
    """The network's input for these steps, with random mirroring and scene swap.

    With few videos, a network can guess the action from the background. Scene swap prevents that by
    shifting the features towards the mean feature of another video.
    """
    features, shift = example.features, torch.zeros(())
    if schedule.scene_swap:
        other = examples[int(rng.integers(len(examples)))]
        shift = schedule.scene_swap * rng.random() * (other.scene - example.scene)
    if schedule.mirror and example.mirrored is not None and rng.random() < 0.5:
        features = example.mirrored
        shift = shift + MIRROR_OFFSET * (1 - 2 * (torch.arange(features.shape[1]) % 2))
    # The rows go to the device as they are, with a neighbour on each side for the differences.
    first = max(start - 1, 0)
    rows = features[first : start + length + 1].to(network.device)
    if shift.dim():  # which leaves the differences as they are
        rows = rows + shift.to(network.device)
    return input_steps(rows, start - first, start + length - first, network.settings.change)


def random_crop(
    example: TrainingExample,
    network: Network,
    examples: Sequence[TrainingExample],
    schedule: Schedule,
    rng: np.random.Generator,
) -> TrainingExample:
    """An augmented and stretched part of the example, with the network's input as its features."""
    steps = len(example.features)
    size = schedule.crop or steps
    wanted = max(round(size * schedule.stretch ** rng.uniform(-1, 1)), 1)
    length = min(wanted, steps)
    # Starts outside the video are clipped, so that its ends are sampled as often as its middle.
    start = int(np.clip(rng.integers(-length // 2, steps - length // 2 + 1), 0, steps - length))
    positions = max(round(length * size / wanted), 1)

    def cropped(segments: Prediction) -> Prediction:
        spans = ((segments.spans - start) * positions / length).clip(0, positions)
        return replace(segments, spans=spans).only(spans[:, 0] < spans[:, 1])

    inputs = augmented(example, start, length, network, examples, schedule, rng)
    actions = cropped(Prediction(example.spans, example.classes, np.ones(len(example.spans))))
    proposals = example.proposals and cropped(example.proposals)
    return TrainingExample(stretched(inputs, positions), actions.spans, actions.classes, proposals)
