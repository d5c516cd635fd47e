"""Where Tb-SSAD's windows lie, as (start, length) in steps.

The paper's network reads windows of one length, and so finds actions of 1/32 to 1/2 of that
length. Here the same network may read several lengths, each resampled to its 128 positions.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from actdet.detectors.network import TrainingExample
from actdet.detectors.ssad import anchors
from actdet.detectors.ssad.layers import POSITIONS, SsadSettings
from actdet.support.arrays import Floats

SHORTEST, GROWTH = 32, 4
GRID_HOPS, RANDOM_HOPS = 4, 2  # training windows over each step


def lengths_for(action_lengths: Floats) -> list[int]:
    """The finest level's anchors fit the typical action, and the longest window every action."""
    lengths = [max(2 ** round(math.log2(8 * np.median(action_lengths))), SHORTEST)]
    while lengths[-1] < 2 * action_lengths.max():
        lengths.append(lengths[-1] * GROWTH)
    while lengths[0] > max(32 * action_lengths.min(), 2 * SHORTEST):
        lengths.insert(0, lengths[0] // GROWTH)
    return lengths


def places(steps: int, hops: int, settings: SsadSettings) -> Iterator[tuple[int, int]]:
    """Windows that lie 1/`hops` of their length apart."""
    for length in sorted(settings.windows):
        if settings.overhang:  # so that the video's end can be told from a window's edge
            starts = [start - length // 4 for start in range(0, steps, length // hops)]
        else:
            starts = [*range(0, steps - length, length // hops), max(steps - length, 0)]
        yield from ((start, length) for start in starts)
        if length >= 2 * steps:  # its anchors already span the whole video
            return


def for_training(
    examples: Sequence[TrainingExample],
    settings: SsadSettings,
    stretch: float,
    rng: np.random.Generator,
) -> list[tuple[TrainingExample, int, int]]:
    """One epoch: windows at random, or else the paper's, on a grid and with an action inside."""
    if settings.overhang:
        return [
            (example, *_random_place(len(example.features), length, stretch, rng))
            for example in examples
            for _, length in places(len(example.features), RANDOM_HOPS, settings)
        ]
    grid = [(e, *place) for e in examples for place in places(len(e.features), GRID_HOPS, settings)]
    return [(e, at, n) for e, at, n in grid if anchors.inside((e.spans - at) / n).any()] or grid


def resample(features: Tensor, start: int, length: int) -> Tensor:
    """Steps [start, start + length) of (N, steps, width) as (N, width, 128), with zeros outside."""
    steps = features.shape[1]
    inside = features[:, max(start, 0) : start + length].transpose(1, 2)
    window = F.pad(inside, (max(-start, 0), max(start + length - steps, 0)))
    if length > POSITIONS:
        return F.adaptive_avg_pool1d(window, POSITIONS)
    return F.interpolate(window, POSITIONS, mode="linear")


class StepCurves:
    """The step head's scores along each sequence: their mean over the shortest windows."""

    def __init__(self, sequences: int, steps: int, settings: SsadSettings) -> None:
        self._length = min(settings.windows)
        self._sums = np.zeros((sequences, steps, settings.classes if settings.step_scoring else 0))
        self._counts = np.zeros((steps, 1))

    def add(self, places: Sequence[tuple[int, int]], scores: Tensor) -> None:
        """`scores` is (places × sequences, classes, positions)."""
        if not scores.numel():
            return
        stretched = F.interpolate(scores, self._length, mode="linear").mT.numpy()
        for (start, length), part in zip(places, np.split(stretched, len(places)), strict=True):
            if length == self._length:
                first, stop = max(start, 0), min(start + length, len(self._counts))
                self._sums[:, first:stop] += part[:, first - start : stop - start]
                self._counts[first:stop] += 1

    def of(self, sequence: int) -> Floats:
        return self._sums[sequence] / self._counts.clip(1)


def _random_place(
    steps: int, usual_length: int, stretch: float, rng: np.random.Generator
) -> tuple[int, int]:
    length = round(usual_length * stretch ** rng.uniform(-1, 1))
    if steps > length // 2:
        return int(rng.integers(-length // 4, steps - 3 * length // 4 + 2)), length
    return -int(rng.integers(length - steps + 1)), length
