"""Finds the steps in which nothing has changed, so that they can repeat the last computed one.

Thumbnails are compared with that step's, and not with the step before, so a slow change adds up
until it counts. The decision needs only that step and the `HISTORY_S` before it. A run that resumes
at a computed step therefore decides as an unbroken one does.
"""

import math
from collections import deque

import cv2
import numpy as np

from actdet.support.arrays import Flags, Floats, Pixels

# By how many levels, of 255, a cell's brightness may differ: LEAST, plus twice the noise.
LEAST, MOST = 2, 16
EDGE_SHARE = 0.05  # of the contrast around a cell is added, because compression flickers at edges
CHANNEL_FACTORS = np.array([1, 2, 2], np.float32)[:, None, None]  # colour is stored more roughly
LIGHT = 6  # levels by which the whole picture may grow brighter or darker
SAMPLED_CELLS = 500

HISTORY_S = 4
CLOCK_BAND = 0.2  # a clock lies within this share of the picture's top or bottom
CLOCK_TICKS, CLOCK_JITTER_S = 3, 0.15  # how many ticks it must show, and how punctually
CLOCK_FPS = 4  # in slower video, an actor would move in jumps as a clock does
FLICKER = 12  # levels by which a cell may change from frame to frame between the ticks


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
        self._recent = _Recent(window + history_ticks(rate))
        self._reference: Floats | None = None  # the computed step's mean, if that step was still

    def see(self, thumbnail: Pixels) -> None:
        """Takes the thumbnail of each tick in turn. The newest ones are the present step."""
        self._recent.append(thumbnail)

    def is_unchanged(self, must_compute: bool) -> bool:
        """Whether the present step can be skipped. If not, it is the reference from now on."""
        frames = self._recent.frames[-self._window :]
        if np.ptp(frames[:, 0, ::4, ::4].mean(axis=(1, 2))) > LIGHT:  # it would pass for noise
            self._reference = None
            return False
        mean = _mean(frames)
        extremes = frames.min(axis=0), frames.max(axis=0)
        if not must_compute and self._matches(mean, *extremes):
            return True
        self._reference = mean.copy()
        contrast = cv2.morphologyEx(mean[0], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        self._least = CHANNEL_FACTORS * (LEAST + EDGE_SHARE * contrast)
        if not self._matches(mean, *extremes):
            self._reference = None
        return False

    def _matches(self, mean: Floats, lowest: Pixels, highest: Pixels) -> bool:
        if self._reference is None:
            return False
        [light] = _quantiles(mean - self._reference, 0.5)
        if np.abs(light).max() > LIGHT:
            return False
        expected = self._reference + light
        # Single frames show what is quick. Their mean has less noise, and so shows what is dim.
        changed = self._beyond_noise(np.maximum(highest - expected, expected - lowest))
        changed |= self._beyond_noise(np.abs(mean - expected))
        if not changed.any():
            return True
        clock = _clock_cells(self._recent, changed, self._rate)
        np.copyto(self._reference, self._recent.frames[-1] - light, where=clock)
        return not (changed & ~clock).any()

    def _beyond_noise(self, differences: Floats) -> Flags:
        median, high = _quantiles(differences, 0.5, 0.9)
        # The median keeps a large, dim actor from passing for noise.
        noise = np.minimum(high, 1 + 2 * median)
        return np.any(differences > self._least + np.minimum(2 * noise, MOST - LEAST), axis=0)


def history_ticks(rate: float) -> int:
    return math.ceil(HISTORY_S * rate)


def _mean(frames: Pixels) -> Floats:
    return frames.sum(axis=0, dtype=np.min_scalar_type(255 * len(frames))) / np.float32(len(frames))


def _quantiles(values: Floats, *shares: float) -> list[Floats]:
    """Of each channel, from a sample of its cells."""
    cells = values.reshape(len(values), -1)
    sample = np.sort(cells[:, :: cells.shape[1] // SAMPLED_CELLS | 1], axis=1)
    return [sample[:, int(share * sample.shape[1]), None, None] for share in shares]


def _clock_cells(recent: _Recent, changed: Flags, rate: float) -> Flags:
    """The cells of a burnt-in clock, if the changed rows hold one.

    Its seconds jump once a second and rest in between, and its other digits jump with them. Any
    fractions of a second repeat.
    """
    clock = np.zeros_like(changed)
    band = math.ceil(CLOCK_BAND * len(clock))
    is_slow = recent.distinct < CLOCK_FPS * HISTORY_S
    if is_slow or len(recent.frames) < history_ticks(rate) or changed[band:-band].any():
        return clock
    rows = np.flatnonzero(_with_neighbours(changed, 2).any(axis=1))
    strips = recent.frames[:, 0].take(rows, axis=1)
    fractions = _with_neighbours(_repeats_each_second(strips, rate), 1)
    jumps = _differences(strips, 1) * ~fractions
    largest = jumps.max(axis=(1, 2))
    seconds = (np.arange(len(jumps)) - largest.argmax()) / rate
    is_on_time = np.abs(seconds - seconds.round()) <= CLOCK_JITTER_S
    between = largest[~is_on_time].max()
    is_tick = largest > 1.5 * max(between, LEAST)
    ticks = len(np.unique(seconds[is_tick].round()))
    # A tick may take two frames, as when fields are blended.
    if between <= FLICKER and ticks >= CLOCK_TICKS and is_tick.sum() <= 2 * ticks:
        digits = jumps[is_on_time].max(axis=0) > max(between, LEAST)
        clock[rows] = _with_neighbours(digits, 2) | _with_neighbours(fractions, 1)
    return clock


def _repeats_each_second(frames: Pixels, rate: float) -> Flags:
    def change(lag: float) -> Floats:
        return _mean(_differences(frames, round(lag)))

    whole_seconds = rate if rate % 1 == 0 else 2 * rate
    return change(rate / 2) > 3 * change(whole_seconds) + LEAST


def _differences(frames: Pixels, lag: int) -> Pixels:
    flat = frames.reshape(len(frames), -1)
    return np.reshape(cv2.absdiff(flat[:-lag], flat[lag:]), (-1, *frames.shape[1:]))


def _with_neighbours(cells: Flags, reach: int) -> Flags:
    square = np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)
    return cv2.dilate(cells.astype(np.uint8), square).astype(bool)
