"""Recognises a clock that a camera has burnt into the picture. When in doubt, it is no clock."""

import math

import cv2
import numpy as np

from actdet.support.arrays import Flags, Floats, Pixels

HISTORY_S = 4  # what it takes to recognise one
BAND = 0.2  # a clock lies within this share of the picture's top or bottom
TICKS, JITTER_S = 3, 0.15  # how many ticks it must show, and how punctually
LOWEST_FPS = 4  # in slower video, an actor would move in jumps as a clock does
# Levels by which a cell may change from frame to frame between the ticks.
LEAST_FLICKER, MOST_FLICKER = 2, 12
IN_PLACE = 0.6  # the share of a tick's change that must lie where all ticks have some
LINE = 2.5  # how far the other digits reach from the seconds, in heights of a digit


def history_ticks(rate: float) -> int:
    return math.ceil(HISTORY_S * rate)


def clock_cells(recent: Pixels, changed: Flags, rate: float) -> Flags:
    """The cells of a clock, if the changed rows hold one. `recent` has the frames' brightness.

    The digit of the seconds shows it. Digits to its left jump only when it does, and any fractions
    of a second lie to its right, and repeat.
    """
    seconds, digits, fractions = np.zeros((3, *changed.shape), bool)
    band = math.ceil(BAND * len(changed))
    if len(recent) < history_ticks(rate) or changed[band:-band].any():
        return digits
    rows = np.flatnonzero(_widened(changed, 2).any(axis=1))
    strips = recent.take(rows, axis=1)
    whole_seconds = rate if rate % 1 == 0 else 2 * rate
    repeats = _change(strips, rate / 2) > 3 * _change(strips, whole_seconds) + LEAST_FLICKER
    fractions[rows] = _widened(repeats, 1)
    ticks = _ticks(_differences(strips, 1) * ~fractions[rows], rate)
    if len(ticks) < TICKS:
        return digits
    # A digit changes in place, where an actor who hops moves on.
    nearby = np.stack([_largest_nearby(tick) for tick in ticks])
    shares = (ticks * nearby.all(axis=0)).sum(axis=(1, 2)) / ticks.sum(axis=(1, 2))
    if np.count_nonzero(shares > IN_PLACE) < TICKS:
        return digits
    # Two seconds later, a light that blinks is the same again, and an actor is twice as far.
    after_one, after_two = (_change(strips, lag * rate) * ticks.any(axis=0) for lag in (1, 2))
    in_place = nearby.all(axis=0) & (_largest_nearby(after_two) > _largest_nearby(after_one) / 3)
    if after_two[in_place].sum() > 1.5 * after_one[in_place].sum():
        return digits
    seconds[rows] = in_place & ticks.any(axis=0)
    digits[rows] = ticks.any(axis=0)
    reach = math.ceil(LINE * np.count_nonzero(seconds.any(axis=1)))
    left, right = _widened(seconds, 2, left=reach), _widened(seconds, 2, right=reach)
    return (_widened(digits, 2) & left) | (_widened(fractions, 1) & right)


def _ticks(jumps: Pixels, rate: float) -> Pixels:
    """Each cell's jump at each tick, if the picture jumps once a second and rests in between."""
    largest = jumps.max(axis=(1, 2))
    times = (np.arange(len(jumps)) - largest.argmax()) / rate
    is_on_time = np.abs(times - times.round()) <= JITTER_S
    flicker = max(largest[~is_on_time].max(), LEAST_FLICKER)
    is_tick = largest > 1.5 * flicker
    seconds = np.unique(times[is_tick].round())
    # A tick may take two frames, as when fields are blended.
    if flicker > MOST_FLICKER or not 0 < is_tick.sum() <= 2 * len(seconds):
        return jumps[:0]
    ticks = np.stack([jumps[is_on_time & (times.round() == x)].max(axis=0) for x in seconds])
    return ticks * (ticks > flicker)


def _change(frames: Pixels, lag: float) -> Floats:
    differences = _differences(frames, round(lag))
    return differences.sum(axis=0, dtype=np.uint32) / len(differences)


def _differences(frames: Pixels, lag: int) -> Pixels:
    flat = frames.reshape(len(frames), -1)
    return np.reshape(cv2.absdiff(flat[:-lag], flat[lag:]), (-1, *frames.shape[1:]))


def _largest_nearby(values: Pixels | Floats) -> Floats:
    return cv2.dilate(values, None)


def _widened(cells: Flags, reach: int, left: int = 0, right: int = 0) -> Flags:
    """With all cells within `reach`, and so many more to the left and to the right."""
    box = np.ones((2 * reach + 1, 2 * reach + 1 + left + right), np.uint8)
    return cv2.dilate(cells.astype(np.uint8), box, anchor=(reach + right, reach)).astype(bool)
