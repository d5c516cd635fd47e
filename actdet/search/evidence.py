"""Evidence is what a search without training starts from: each label's log-odds at each step.

One label's log-odds over a video are its track. `names.py`, `phrases.py` and `examples.py` each
compute tracks in their own way, and a ready detector finds the segments in them.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from actdet.features.recipe import Recipe
from actdet.search.episodes import Episodes
from actdet.support.arrays import Floats, Integers
from actdet.support.files import shipped


@dataclass(frozen=True)
class Tracks:
    """A video's tracks, and its episodes."""

    log_odds: Floats  # steps × labels
    episodes: Episodes

    def only(self, labels: Integers) -> "Tracks":
        return replace(self, log_odds=self.log_odds[:, labels])


class Evidence(Protocol):
    name: str
    width: int  # of the features that it reads
    labels: list[str]
    recipe: Recipe
    indifferent_to: frozenset[str]  # recipe settings in which features may differ
    is_exclusive: bool  # whether its labels exclude each other
    threshold_share: float  # multiplies the detector's default threshold

    def tracks(self, features: Floats, pace: int) -> Tracks:
        """Takes a video's features (steps × width), each of which lasts `pace` default steps."""
        ...


def kinetics_labels() -> list[str]:
    return shipped("kinetics400.txt").read_text(encoding="utf-8").splitlines()


def log_odds(logits: Floats) -> Floats:
    """The log-odds of each column against all others, under a softmax."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64) + 1e-30
    weights /= (weights.sum(axis=1, keepdims=True) - weights).clip(1e-12)
    return np.log(weights, out=weights).astype(np.float32)
