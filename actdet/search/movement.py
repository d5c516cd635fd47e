"""Where anything moves, which search by name marks as `UNKNOWN`."""

import math

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from actdet.detectors.dense import mean_over
from actdet.detectors.detector import in_seconds
from actdet.features.file import Features, Header
from actdet.search.episodes import sqrt_l2_normalise
from actdet.search.evidence import STEPS_AT_ONCE
from actdet.support.arrays import Floats
from actdet.timeline import STEP_S, UNKNOWN, Segment, meeting

# The share of the picture that is swept over in a step, at even odds. A mouse in an open field
# reaches it at half its length a second.
MOVING = 0.0022
PARTS = 4  # of a step, to which a bout's ends are placed
FAINT = 0.02  # lower chances are not even near misses
JUMPS_APART_S = 1  # a jump that is further from any other change is a cut, or a light
# For features without the pixels' movement: the change from step to step that camera noise stays
# under, and the smoothing in steps.
STILL, SMOOTHING = 0.006, 1.5


def movement_in(features: Features) -> Floats:
    """The chance that something moves in each step."""
    if features.movement is not None:
        return pixel_movement(features.movement, features.header)
    # Of a finer stride, such rows are compared as lie a usual step apart.
    lag = max(round(STEP_S / features.header.recipe.sampling.step_s), 1)
    moves = _feature_movement(features.joined[:][::lag])
    return cv2.GaussianBlur(moves[None], (0, 1), SMOOTHING)[0].repeat(lag)[: len(features.times)]


def pixel_movement(movement: Floats, header: Header) -> Floats:
    """The chance that something moves in each step, from the change detector's two shares."""
    sampling, frame_s = header.recipe.sampling, header.decoding.frame_s or 0
    window_s, (swept, without_jump) = sampling.window / sampling.rate, movement.T
    if 3 * frame_s < window_s:  # in slower video, all movement is jumps
        reach = math.ceil(JUMPS_APART_S / sampling.step_s)
        nearby = sliding_window_view(np.pad(swept, reach), 2 * reach + 1)
        others = np.delete(nearby, reach, axis=1).max(axis=1)
        swept = np.minimum(swept, np.maximum(3 * without_jump, others))
    # A time-lapse goes on moving while it shows one frame, so shorter dips are filled.
    held = min(max(math.ceil(frame_s / sampling.step_s), 1), len(swept))
    highest = sliding_window_view(np.pad(swept, held - 1), held).max(axis=1)
    odds = np.square(sliding_window_view(highest, held).min(axis=1) * STEP_S / window_s / MOVING)
    return odds / (1 + odds)


def unknown_actions(moves: Floats, edges: Floats) -> list[Segment]:
    """The bouts of movement, and fainter stretches that hold none. A score is the mean chance."""
    steps, parts = len(moves), np.arange(PARTS * len(moves) + 1) / PARTS
    moves = np.interp(parts[:-1] + 0.5 / PARTS, np.arange(steps) + 0.5, moves)
    edges = in_seconds(parts, edges)
    bouts, faint = (
        edges[np.flatnonzero(np.diff(np.pad(moves > least, 1))).reshape(-1, 2)].tolist()
        for least in (0.5, FAINT)
    )
    spans = np.reshape(bouts + [span for span in faint if not meeting(bouts, *span)], (-1, 2))
    scores = mean_over(moves, np.interp(spans, edges, np.arange(len(edges))))
    times = np.minimum(spans.round(3), edges[-1]).tolist()
    return [
        Segment(UNKNOWN, a, b, round(float(x), 4)) for (a, b), x in zip(times, scores, strict=True)
    ]


def _feature_movement(features: Floats) -> Floats:
    """The chance that something moves in each step, by its distance from the nearer neighbour.

    The other neighbour may lie beyond a cut.
    """
    parts = (
        features[first : first + STEPS_AT_ONCE + 1]
        for first in range(0, len(features), STEPS_AT_ONCE)
    )
    distances = np.concatenate(
        [np.square(np.diff(sqrt_l2_normalise(part), axis=0)).sum(axis=1) for part in parts]
    )
    padded = np.pad(distances, 1, constant_values=np.inf)
    return 1 / (1 + (STILL / np.minimum(padded[:-1], padded[1:]).clip(1e-6)) ** 4)
