"""Tb-SSAD's sliding windows, each given as (start, length) in steps.

The paper's network takes windows of one length, and so finds only actions of 1/32 to 1/2 of that
length. Here one network may take several lengths, each resampled to its 128 positions.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from actdet.detectors.sequences import stretched
from actdet.support.arrays import Array, Floats, beside

POSITIONS = 128  # the length that every window is resampled to
MIN_LENGTH, LENGTH_RATIO = 32, 4


def window_lengths(action_lengths: Floats) -> list[int]:
    """Chooses window lengths for these action lengths.

    The first is such that the finest anchors fit the median action. Longer and shorter ones are
    added until the longest and the shortest action fit too.
    """
    lengths = [max(2 ** round(math.log2(8 * np.median(action_lengths))), MIN_LENGTH)]
    while lengths[-1] < 2 * action_lengths.max():
        lengths.append(lengths[-1] * LENGTH_RATIO)
    while lengths[0] > max(32 * action_lengths.min(), 2 * MIN_LENGTH):
        lengths.insert(0, lengths[0] // LENGTH_RATIO)
    return lengths


def window_grid(
    steps: int, hops: int, lengths: Sequence[int], overhang: bool
) -> Iterator[tuple[int, int]]:
    """The windows of each length, at a stride of 1/`hops` of that length."""
    for length in sorted(lengths):
        if overhang:  # so that the video's end can be told from a window's edge
            starts = [start - length // 4 for start in range(0, steps, length // hops)]
        else:
            starts = [*range(0, steps - length, length // hops), max(steps - length, 0)]
        yield from ((start, length) for start in starts)
        if length >= 2 * steps:  # its anchors already span the whole video
            return


def resample(features: Array, start: int, length: int) -> Array:
    """Steps [start, start + length) of (N, steps, width) as (N, width, 128), with zeros outside."""
    first, stop = max(start, 0), min(start + length, features.shape[1])
    weights = _resampling_weights(length)[first - start : stop - start]
    return features[:, first:stop].swapaxes(1, 2) @ beside(features, weights)


@lru_cache(maxsize=16)
def _resampling_weights(length: int) -> Floats:
    """Adaptive average pooling, or linear interpolation, as a matrix of steps × positions.

    On CUDA, the gradients of PyTorch's own two functions differ from run to run.
    """
    if length <= POSITIONS:
        return stretched(np.eye(length, dtype=np.float32), POSITIONS).T
    steps, starts = np.arange(length)[:, None], np.arange(POSITIONS + 1) * length / POSITIONS
    weights = (steps + 1 > starts[:-1]) & (steps < starts[1:])
    return (weights / weights.sum(axis=0)).astype(np.float32)


class StepScoreAverage:
    """Averages the step head's scores over the overlapping windows of the shortest length."""

    def __init__(self, sequences: int, steps: int, classes: int, lengths: Sequence[int]) -> None:
        self._length = min(lengths)
        self._sums = np.zeros((sequences, steps, classes))
        self._counts = np.zeros((steps, 1))

    def add(self, windows: Sequence[tuple[int, int]], scores: Floats) -> None:
        """`scores` is (windows × sequences, classes, positions)."""
        if not scores.size:
            return
        by_step = stretched(scores.swapaxes(1, 2), self._length)
        for (start, length), part in zip(windows, np.split(by_step, len(windows)), strict=True):
            if length == self._length:
                first, stop = max(start, 0), min(start + length, len(self._counts))
                self._sums[:, first:stop] += part[:, first - start : stop - start]
                self._counts[first:stop] += 1

    def of(self, sequence: int) -> Floats:
        return self._sums[sequence] / self._counts.clip(1)
