"""Search by name: evidence from I3D's own classifier, for the 400 actions of Kinetics."""

from functools import cached_property

import numpy as np

from actdet.backbones.i3d import I3D
from actdet.errors import ActdetError
from actdet.features.recipe import Recipe
from actdet.search.episodes import pool_within_episodes, sqrt_l2_normalise
from actdet.search.evidence import Tracks, kinetics_labels, log_odds
from actdet.support.arrays import Floats

# I3D predicts an action for any picture, even a black one, so still steps are penalised. Their
# squared distance is under STILL even with camera noise. That of an action is over MOVING.
STILL, MOVING = 0.007, 0.013
STILLNESS_PENALTY = 12.0  # log-odds
STEPS_AT_ONCE = 4096


class KineticsEvidence:
    name = "Kinetics-400 scores"
    width = I3D.width
    indifferent_to = frozenset({"view", "stride", "rate"})
    is_exclusive = True
    threshold_share = 0.8  # a weak label is still shown where there is no better one

    def __init__(self) -> None:
        self._backbone = I3D()
        self.labels = kinetics_labels()
        self.recipe = Recipe(self._backbone.checksum)

    @cached_property
    def _classifier(self) -> tuple[Floats, Floats]:
        matrix, bias = self._backbone.classifier()
        if len(bias) != len(self.labels):
            raise ActdetError(
                f"{self._backbone.source.name}: has {len(bias)} classes, not the 400 of Kinetics "
                "that the ready detectors name. Train a detector with `actdet train`."
            )
        return matrix, bias

    def tracks(self, features: Floats, pace: int) -> Tracks:
        matrix, bias = self._classifier
        values = np.column_stack([features @ matrix.T, _stillness(features)])
        values, episodes = pool_within_episodes(features, values, pace)
        for part in np.split(values, range(STEPS_AT_ONCE, len(values), STEPS_AT_ONCE)):
            part[:, :-1] = log_odds(part[:, :-1] + bias) - STILLNESS_PENALTY * part[:, -1:] ** 2
        return Tracks(values[:, :-1], episodes)


def _stillness(features: Floats) -> Floats:
    """How still each step is, from 0 to 1.

    The nearer of its two neighbours decides, since the other may lie beyond a cut.
    """
    parts = (
        features[first : first + STEPS_AT_ONCE + 1]
        for first in range(0, len(features), STEPS_AT_ONCE)
    )
    distances = np.concatenate(
        [np.square(np.diff(sqrt_l2_normalise(part), axis=0)).sum(axis=1) for part in parts]
    )
    padded = np.pad(distances, 1, constant_values=np.inf)
    nearest = np.minimum(padded[:-1], padded[1:])
    return np.interp(nearest, [STILL, MOVING], [1, 0]).astype(np.float32)
