"""Evidence is what a search without training starts from: each label's log-odds at each step.

One label's log-odds over a video are its track. Search by name, by phrase and by example each
compute tracks in their own way, and a ready detector finds the segments in them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, cast

import numpy as np

from actdet.backbones.i3d import I3D
from actdet.errors import ActdetError
from actdet.features.recipe import Recipe
from actdet.search.episodes import Episodes
from actdet.support.arrays import Floats, Integers, Rows
from actdet.support.files import shipped

STEPS_AT_ONCE, STEPS_A_PART = 4096, 512


@dataclass(frozen=True)
class Tracks:
    """A video's tracks, and its episodes."""

    log_odds: Floats  # steps × labels
    episodes: Episodes
    # For all labels or for each: how far a segment should be one whole episode, from 0 to 1.
    prefers_episodes: float | Floats = 1
    calibrated: Floats | None = None  # the true log-odds, if `log_odds` only has their shape

    def only(self, labels: list[int] | Integers) -> "Tracks":
        prefers = np.broadcast_to(self.prefers_episodes, self.log_odds.shape[1])[labels]
        return replace(self.mapped(lambda values: values[:, labels]), prefers_episodes=prefers)

    def mapped(self, change: Callable[[Floats], Floats]) -> "Tracks":
        calibrated = None if self.calibrated is None else change(self.calibrated)
        return replace(self, log_odds=change(self.log_odds), calibrated=calibrated)

    @property
    def confidence(self) -> Floats:
        """As log-odds. A segment's score starts from their mean."""
        return (self.log_odds + 2) / 3 if self.calibrated is None else self.calibrated


class Evidence(Protocol):
    """Turns features into tracks, for one kind of search."""

    name: str
    width: int  # of the features that it reads
    labels: list[str]
    recipe: Recipe
    reads: list[str]  # the streams, whose rows `tracks` takes side by side
    indifferent_to: frozenset[str]  # recipe settings in which features may differ

    def tracks(self, rows: Rows, pace: int) -> Tracks:
        """Takes a video's features (steps × width), each of which lasts `pace` default steps."""
        ...


def in_parts(rows: Floats) -> list[Floats]:
    """Views of a long video's rows, each few enough to stay in a core's cache."""
    return np.split(rows, range(STEPS_A_PART, len(rows), STEPS_A_PART))


def kinetics_labels() -> list[str]:
    return shipped("kinetics400.txt").read_text(encoding="utf-8").splitlines()


def kinetics_classifier(recipe: Recipe) -> tuple[Floats, Floats]:
    """For I3D's streams side by side. It gives the mean of their logits, as I3D's authors fuse."""
    layers = []
    for backbone in (cast(I3D, x.load()) for x in recipe.passes if x.backbone == "i3d"):
        layers.append(backbone.classifier())
        if (classes := len(layers[-1][1])) != len(kinetics_labels()):
            raise ActdetError(
                f"{backbone.source.name}: has {classes} classes, not the 400 of Kinetics that the "
                "ready detectors name. Train a detector with `actdet train`."
            )
    matrices, biases = zip(*layers, strict=True)
    return np.hstack(matrices) / len(layers), np.mean(biases, axis=0)


def log_odds(logits: Floats) -> Floats:
    """The log-odds of each column against all others, under a softmax."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64) + 1e-30
    weights /= (weights.sum(axis=1, keepdims=True) - weights).clip(1e-12)
    return np.log(weights, out=weights).astype(np.float32)
