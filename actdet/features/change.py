"""The change detector: which steps can repeat the last computed one, and how much moves in others.

Thumbnails are compared with that step's, and not with the step before, so a slow change adds up
until it counts. The decision needs only that step and the `HISTORY_S` before it. A run that resumes
at a computed step therefore decides as an unbroken one does.
"""

import itertools
from collections import deque

import cv2
import numpy as np

from actdet.features import burnt_in
from actdet.support.arrays import Flags, Floats, Pixels

# By how many levels, of 255, a cell's brightness may differ: LEAST, plus twice the noise.
LEAST, MOST = 2, 16
EDGE_SHARE = 0.05  # of the contrast around a cell is added, because compression flickers at edges
CHANNEL_FACTORS = np.array([1, 2, 2], np.float32)[:, None, None]  # colour is stored more roughly
LIGHT = 6  # levels by which the whole picture may grow brighter or darker
SAMPLED_CELLS = 500
NEIGHBOURHOOD = np.ones((7, 7), np.uint8)  # the cells against which a change is measured


class _Recent:
    """The latest thumbnails, in one array."""

    def __init__(self, length: int) -> None:
        self._length, self._stop = length, 0
        self._ticks: deque[Pixels] = deque(maxlen=length)

    def append(self, thumbnail: Pixels) -> None:
        if not self._stop:
            self._array = np.empty((3 * self._length, *thumbnail.shape), np.uint8)
        elif self._stop == len(self._array):
            self._array[: self._length], self._stop = self.frames, self._length
        self._array[self._stop] = thumbnail
        self._ticks.append(thumbnail)
        self._stop += 1

    @property
    def frames(self) -> Pixels:
        return self._array[max(self._stop - self._length, 0) : self._stop]

    @property
    def distinct(self) -> int:
        return len(set(map(id, self._ticks)))


class ChangeDetector:
    def __init__(self, rate: float, window: int) -> None:
        self._rate, self._window = rate, window
        self._recent = _Recent(window + burnt_in.history_ticks(rate))
        self._reference: Floats | None = None  # the computed step's mean, if that step was still

    def see(self, thumbnail: Pixels) -> None:
        """Takes the thumbnail of each tick in turn. The newest ones are the present step."""
        self._recent.append(thumbnail)

    def is_unchanged(self) -> bool:
        """Whether the present step shows nothing that the reference does not."""
        frames = self._recent.frames[-self._window :]
        if self._reference is None or _flickers(frames):
            return False
        return not self._changed(frames, _mean(frames), self._reference).any()

    def take_as_reference(self) -> Floats:
        """For a step that is computed. Returns its movement, as in `_movement`."""
        frames = self._recent.frames[-self._window :]
        mean = _mean(frames)
        contrast = cv2.morphologyEx(mean[0], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        self._least = CHANNEL_FACTORS * (LEAST + EDGE_SHARE * contrast)
        changed = self._changed(frames, mean, reference=mean)
        self._reference = None if changed.any() or _flickers(frames) else mean
        # The frame before the step shows a jump at its very start.
        frames = self._recent.frames[-self._window - 1 :]
        if len(frames) > self._window:
            changed |= self._beyond_noise(np.ptp(frames[:2], axis=0))
        return _movement(frames, changed, contrast)

    def _changed(self, frames: Pixels, mean: Floats, reference: Floats) -> Flags:
        """The cells that differ from the reference. Those of a clock are updated in it instead."""
        [light] = _quantiles(mean - reference, 0.5)
        if np.abs(light).max() > LIGHT:
            return np.ones(mean.shape[1:], bool)
        expected = reference + light
        # Single frames show what is quick. Their mean has less noise, and so shows what is dim.
        extreme = np.maximum(frames.max(axis=0) - expected, expected - frames.min(axis=0))
        changed = self._beyond_noise(extreme) | self._beyond_noise(np.abs(mean - expected))
        if not changed.any() or self._recent.distinct < burnt_in.LOWEST_FPS * burnt_in.HISTORY_S:
            return changed
        clock = burnt_in.clock_cells(self._recent.frames[:, 0], changed, self._rate)
        np.copyto(reference, frames[-1] - light, where=clock)
        return changed & ~clock

    def _beyond_noise(self, differences: Floats) -> Flags:
        median, high = _quantiles(differences, 0.5, 0.9)
        # The median keeps a large, dim actor from passing for noise.
        noise = np.minimum(high, 1 + 2 * median)
        return np.any(differences > self._least + np.minimum(2 * noise, MOST - LEAST), axis=0)


def _flickers(frames: Pixels) -> bool:
    """Whether the light changes within the step, by so much that it would pass for noise."""
    return bool(np.ptp(frames[:, 0, ::4, ::4].mean(axis=(1, 2))) > LIGHT)


def _movement(frames: Pixels, changed: Flags, contrast: Floats) -> Floats:
    """The share of the picture that something sweeps over, and the same without the largest jump.

    A cell counts fully if it changes as much as any near it, and by its own contrast. So a dim
    actor counts as a bright one does, and an edge that only trembles hardly at all.
    """
    if len(frames) < 2 or not changed.any():
        return np.zeros(2, np.float32)
    sample = frames.reshape(len(frames), -1)
    jump = 1 + np.argmax([cv2.norm(a, b, cv2.NORM_L1) for a, b in itertools.pairwise(sample)])
    before, after = ((x.min(axis=0), x.max(axis=0)) for x in (frames[:jump], frames[jump:]))
    whole = np.maximum(before[1], after[1]) - np.minimum(before[0], after[0])
    steady = np.maximum(before[1] - before[0], after[1] - after[0])
    ranges = np.stack([whole, steady]).max(axis=1) * changed
    full = np.maximum(cv2.dilate(ranges[0], NEIGHBOURHOOD), contrast).clip(MOST)
    return np.square(np.square(ranges / full)).mean(axis=(1, 2))


def _mean(frames: Pixels) -> Floats:
    return frames.sum(axis=0, dtype=np.min_scalar_type(255 * len(frames))) / np.float32(len(frames))


def _quantiles(values: Floats, *shares: float) -> list[Floats]:
    """Of each channel, from a sample of its cells."""
    cells = values.reshape(len(values), -1)
    sample = np.sort(cells[:, :: cells.shape[1] // SAMPLED_CELLS | 1], axis=1)
    return [sample[:, int(share * sample.shape[1]), None, None] for share in shares]
