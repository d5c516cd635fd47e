"""Evidence tracks, which the ready detectors read: per step and label, the label's log-odds."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from actdet.features.recipe import Recipe
from actdet.search.episodes import Episodes
from actdet.support.arrays import Floats, Integers
from actdet.support.files import shipped


@dataclass(frozen=True)
class Tracks:
    log_odds: Floats  # steps × labels
    episodes: Episodes

    def only(self, labels: Integers) -> "Tracks":
        return replace(self, log_odds=self.log_odds[:, labels])


class Evidence(Protocol):
    name: str
    width: int  # of the features that it reads
    labels: list[str]
    recipe: Recipe
    indifferent_to: frozenset[str]  # settings of the recipe
    is_exclusive: bool  # whether its labels exclude each other
    threshold_share: float  # of the detector's default threshold

    def tracks(self, features: Floats, pace: int) -> Tracks:
        """Takes a video's features (steps × width), whose steps last `pace` usual ones."""
        ...


def kinetics_labels() -> list[str]:
    return shipped("kinetics400.txt").read_text(encoding="utf-8").splitlines()


def log_odds(logits: Floats) -> Floats:
    """The log-odds of each column against all others, under a softmax."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64) + 1e-30
    weights /= (weights.sum(axis=1, keepdims=True) - weights).clip(1e-12)
    return np.log(weights, out=weights).astype(np.float32)
