"""Search by name: I3D's own classifier names what it knows, and other movement is `UNKNOWN`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from actdet.backbones.i3d import I3D
from actdet.detectors.dense import mean_over
from actdet.detectors.detector import significant
from actdet.detectors.network import Network
from actdet.errors import ActdetError, UsageError
from actdet.features.file import Features
from actdet.features.recipe import recipe_for
from actdet.search.detector import ReadyDetector
from actdet.search.episodes import pool_within_episodes, sqrt_l2_normalise
from actdet.search.evidence import (
    STEPS_AT_ONCE,
    Evidence,
    Tracks,
    in_parts,
    kinetics_labels,
    log_odds,
)
from actdet.support.arrays import Floats
from actdet.timeline import NEAR_MISSES, STEP_S, UNKNOWN, Segment, VideoTimeline, spans_of, without

# Of the change from step to step. Camera noise stays under it. I3D names any picture, even a black
# one, so it is not believed where nothing moves.
STILL = 0.006
STILLNESS_PENALTY = 12.0  # log-odds
# The share of the names that are right, on clips of Kinetics, by the network's score in units of
# its own threshold.
NETWORK_SCORES, CHANCES = (0, 1.25, 1.9, 2.5), (0, 0.07, 0.5, 0.88)
MOVEMENT_SMOOTHING = 1.5  # steps
SHORTEST_UNKNOWN_S = 1.5 * STEP_S  # less is the rim of a named action


class KineticsEvidence:
    name = "Kinetics-400 scores"
    width = I3D.width
    indifferent_to = frozenset({"view", "stride", "rate"})
    threshold_share = 1.0

    def __init__(self) -> None:
        self.labels, self.recipe = kinetics_labels(), recipe_for()
        self.reads = list(self.recipe.by_stream)

    @cached_property
    def _classifier(self) -> tuple[Floats, Floats]:
        return kinetics_classifier()

    def tracks(self, features: Floats, pace: int) -> Tracks:
        matrix, bias = self._classifier
        stillness = 1 - movement(features)
        values = np.column_stack([features @ matrix.T, stillness.astype(np.float32)])
        values, episodes = pool_within_episodes(features, values, pace)
        for part in in_parts(values):
            part[:, :-1] = log_odds(part[:, :-1] + bias) - STILLNESS_PENALTY * part[:, -1:]
        return Tracks(values[:, :-1], episodes)


class NameDetector(ReadyDetector):
    """Scores a name by the chance that it is right, and marks the movement that has no name."""

    def __init__(self, network: Network, evidence: Evidence, threshold: float) -> None:
        super().__init__(network, evidence, threshold)
        self.labels = [*evidence.labels, UNKNOWN]
        self._scores, self._chances = [*(threshold * x for x in NETWORK_SCORES), 1], [*CHANCES, 1]
        self.threshold = 0.5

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
        # What is unknown depends on the names at the default threshold, whatever is asked for.
        marks_unknown = UNKNOWN in self.labels
        lowest = min(threshold, self.threshold) if marks_unknown else threshold
        score = float(np.interp(lowest, self._chances, self._scores))
        found = super().detect(features, score, proposals, with_attention)
        segments = self._with_chances(found.segments)
        if marks_unknown:
            named = [segment for segment in segments if segment.rank >= self.threshold]
            segments += unknown_actions(*self._rows(features), named)
        kept = sorted((s for s in segments if s.rank >= threshold), key=lambda s: -s.rank)
        if steps := found.steps and found.steps.only({segment.lane for segment in kept}):
            steps = replace(steps, curves={k: self._chance(x) for k, x in steps.curves.items()})
        dropped = [segment for segment in segments if segment.rank < threshold]
        misses = sorted(dropped + self._with_chances(found.near_misses), key=lambda s: -s.rank)
        misses = [] if kept else misses[:NEAR_MISSES]
        return replace(found, segments=kept, steps=steps, near_misses=misses)

    def _chance(self, scores: Floats) -> Floats:
        return significant(np.interp(scores, self._scores, self._chances), 4)

    def _with_chances(self, segments: Sequence[Segment]) -> list[Segment]:
        chances = self._chance(np.array([segment.rank for segment in segments])).tolist()
        return [replace(s, score=chance) for s, chance in zip(segments, chances, strict=True)]


def unknown_actions(features: Floats, edges: Floats, named: Sequence[Segment]) -> list[Segment]:
    """The stretches of movement outside `named`. Their score is the chance that something moves."""
    moves = cv2.GaussianBlur(movement(features)[None], (0, 1), MOVEMENT_SMOOTHING)[0]
    runs = edges[np.flatnonzero(np.diff(np.pad(moves > 0.5, 1))).reshape(-1, 2)]
    spans = np.reshape(without(runs.tolist(), spans_of(named).tolist()), (-1, 2))
    spans = spans[np.diff(spans)[:, 0] >= SHORTEST_UNKNOWN_S]
    scores = mean_over(moves, np.interp(spans, edges, np.arange(len(edges))))
    times = np.minimum(spans.round(3), edges[-1]).tolist()
    return [
        Segment(UNKNOWN, a, b, round(float(x), 4)) for (a, b), x in zip(times, scores, strict=True)
    ]


def kinetics_classifier() -> tuple[Floats, Floats]:
    matrix, bias = (backbone := I3D()).classifier()
    if len(bias) != len(kinetics_labels()):
        raise ActdetError(
            f"{backbone.source.name}: has {len(bias)} classes, not the 400 of Kinetics that the "
            "ready detectors name. Train a detector with `actdet train`."
        )
    return matrix, bias


def movement(features: Floats) -> Floats:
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
