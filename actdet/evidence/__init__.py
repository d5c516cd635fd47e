"""Evidence tracks, which the ready detectors read: per step and label, the label's log-odds."""

from typing import Protocol

import numpy as np

from actdet.arrays import Floats
from actdet.features.recipe import Recipe
from actdet.files import shipped


class Evidence(Protocol):
    name: str
    width: int  # of the features that it reads
    labels: list[str]
    recipe: Recipe

    def tracks(self, features: Floats) -> Floats:
        """Features (steps × width) to log-odds (steps × labels)."""
        ...


def kinetics_labels() -> list[str]:
    return shipped("kinetics400.txt").read_text(encoding="utf-8").splitlines()


def log_odds(logits: Floats) -> Floats:
    """The log-odds of each column against all others, under a softmax."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64) + 1e-30
    others = (weights.sum(axis=1, keepdims=True) - weights).clip(1e-12)
    return np.log(weights / others).astype(np.float32)
