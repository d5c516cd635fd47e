"""Search by name: I3D's own classifier names what it knows, and all movement is `UNKNOWN`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from actdet.backbones.i3d import I3D
from actdet.detectors.dense import mean_over
from actdet.detectors.detector import in_seconds, significant
from actdet.detectors.network import Network
from actdet.errors import UsageError
from actdet.features.file import Features, Header
from actdet.features.holdings import Request
from actdet.features.recipe import recipe_for
from actdet.search.detector import ReadyDetector
from actdet.search.episodes import pool_within_episodes, sqrt_l2_normalise
from actdet.search.evidence import (
    STEPS_AT_ONCE,
    Tracks,
    in_parts,
    kinetics_classifier,
    kinetics_labels,
    log_odds,
)
from actdet.search.judge import Judge
from actdet.support.arrays import Floats
from actdet.timeline import NEAR_MISSES, STEP_S, UNKNOWN, Lane, Segment, VideoTimeline, meeting

# Of the change from step to step. Camera noise stays under it. I3D names any picture, even a black
# one, so it is not believed where nothing moves.
STILL = 0.006
STILLNESS_PENALTY = 12.0  # log-odds
# The share of the names that are right, on clips of Kinetics, by the network's score in units of
# its own threshold.
NETWORK_SCORES, CHANCES = (0, 1.25, 1.9, 2.5), (0, 0.07, 0.5, 0.88)
MOVEMENT_SMOOTHING = 1.5  # steps, for features without the movement of the pixels
# The share of the picture that is swept over in a step, at even odds. A mouse in an open field
# reaches it at half its length a second.
MOVING = 0.0022
PARTS = 4  # of a step, to which a bout's ends are placed
FAINT = 0.02  # lower chances are not even near misses
JUMPS_APART_S = 1  # a jump that is further from any other change is a cut, or a light


class KineticsEvidence:
    name = "Kinetics-400 scores"
    width = I3D.width
    indifferent_to = frozenset({"view", "stride", "rate"})

    def __init__(self) -> None:
        self.labels, self.recipe = kinetics_labels(), recipe_for()
        self.reads = list(self.recipe.by_stream)

    @cached_property
    def _classifier(self) -> tuple[Floats, Floats]:
        return kinetics_classifier()

    def tracks(self, features: Floats, pace: int) -> Tracks:
        matrix, bias = self._classifier
        stillness = 1 - _feature_movement(features)
        values = np.column_stack([features @ matrix.T, stillness.astype(np.float32)])
        values, episodes = pool_within_episodes(features, values, pace)
        for part in in_parts(values):
            part[:, :-1] = log_odds(part[:, :-1] + bias) - STILLNESS_PENALTY * part[:, -1:]
        return Tracks(values[:, :-1], episodes)


class NameDetector(ReadyDetector):
    """Scores a name by the chance that it is right, and marks all movement, named or not."""

    def __init__(self, network: Network, threshold: float, judge: Judge) -> None:
        super().__init__(network, KineticsEvidence(), 0.5)
        self.labels, self._judge = [*self.labels, UNKNOWN], judge
        self._scores, self._chances = [*(threshold * x for x in NETWORK_SCORES), 1], [*CHANCES, 1]

    @property
    def request(self) -> Request:
        return replace(super().request, needs_movement=UNKNOWN in self.labels)

    def narrow_to(self, wanted: Sequence[str]) -> None:
        try:
            super().narrow_to(wanted)
        except UsageError as error:
            raise UsageError(f"{error} For any other action, describe it with --find.") from None

    def detect(
        self,
        features: Features,
        threshold: float,
        proposals: Sequence[Segment] | None = None,
        with_attention: bool = False,
    ) -> VideoTimeline:
        score = float(np.interp(threshold, self._chances, self._scores))
        found = super().detect(features, score, proposals, with_attention)
        segments = self._with_chances(found.segments)
        if UNKNOWN in self.labels:
            moves, edges = self._movement(features)
            segments += unknown_actions(moves, edges)
        kept = sorted((s for s in segments if s.rank >= threshold), key=lambda s: -s.rank)
        if steps := found.steps and found.steps.only({segment.lane for segment in kept}):
            steps = replace(steps, curves={k: self._chance(x) for k, x in steps.curves.items()})
        if steps and UNKNOWN in self.labels:
            wanted, known = ((x[:-1] + x[1:]) / 2 for x in (steps.edges, edges))
            steps.curves[Lane(None, UNKNOWN)] = np.interp(wanted, known, moves).round(4)
        dropped = [segment for segment in segments if segment.rank < threshold]
        misses = sorted(dropped + self._with_chances(found.near_misses), key=lambda s: -s.rank)
        misses = [] if kept else misses[:NEAR_MISSES]
        return replace(found, segments=kept, steps=steps, near_misses=misses)

    def _movement(self, features: Features) -> tuple[Floats, Floats]:
        """The chance that something moves in each step, and the steps' edges."""
        if features.movement is not None:
            return pixel_movement(features.movement, features.header), features.edges
        rows, edges = self._rows(features)
        return cv2.GaussianBlur(_feature_movement(rows)[None], (0, 1), MOVEMENT_SMOOTHING)[0], edges

    def _chance(self, scores: Floats) -> Floats:
        return significant(np.interp(scores, self._scores, self._chances), 4)

    def _with_chances(self, segments: Sequence[Segment]) -> list[Segment]:
        chances = self._chance(np.array([segment.rank for segment in segments])).tolist()
        return [replace(s, score=chance) for s, chance in zip(segments, chances, strict=True)]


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
    held = math.ceil(min(frame_s / sampling.step_s, len(swept)))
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
