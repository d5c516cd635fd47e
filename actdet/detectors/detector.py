"""A detector turns a video's features into its timeline."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch

from actdet.arrays import Floats
from actdet.detectors.network import Network, Prediction
from actdet.features.file import Features
from actdet.features.recipe import Recipe
from actdet.timeline import Segment, StepScores, VideoTimeline

Z_90 = 1.645  # standard deviations to either side that hold 90% of a normal distribution


class Detector(ABC):
    kind: ClassVar[str]
    indifferent_to: ClassVar[frozenset[str]] = frozenset()  # settings of the recipe

    def __init__(self, network: Network, labels: Sequence[str], recipe: Recipe) -> None:
        self.network, self.labels, self.recipe = network, labels, recipe
        self.reads = f"{recipe.backbone} features"

    @abstractmethod
    def detect(self, features: Features, threshold: float) -> VideoTimeline: ...


class TrainedDetector(Detector):
    """Reads features, and knows the classes that it was trained on."""

    kind = "trained"

    def detect(self, features: Features, threshold: float) -> VideoTimeline:
        return read_features(self.network, features.rgb, features.edges, self.labels, threshold)


def read_features(
    network: Network, rgb: Floats, edges: Floats, labels: Sequence[str], threshold: float
) -> VideoTimeline:
    with torch.inference_mode():
        [prediction] = network.predict(torch.from_numpy(rgb)[None])
    return to_timeline(prediction, edges, labels, threshold)


def to_timeline(
    prediction: Prediction, edges: Floats, labels: Sequence[str], threshold: float
) -> VideoTimeline:
    """Steps become seconds and classes labels. The best segment comes first."""

    def seconds(steps: Floats) -> list[list[float]]:
        times = np.interp(steps, np.arange(len(edges)), edges).round(3)
        return np.minimum(times, edges[-1]).tolist()

    scores = _significant(prediction.scores, 5)
    chosen = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= threshold)]
    spans = prediction.spans[chosen]
    intervals: list[list[tuple[float, float]]] = [[] for _ in chosen]
    if prediction.deviations is not None:
        reach = Z_90 * prediction.deviations[chosen]
        bounds = zip(seconds(spans - reach), seconds(spans + reach), strict=True)
        intervals = [list(zip(lows, highs, strict=True)) for lows, highs in bounds]
    segments = [
        Segment(labels[prediction.classes[index]], start, end, float(scores[index]), *interval)
        for index, (start, end), interval in zip(chosen, seconds(spans), intervals, strict=True)
        if start < end
    ]
    steps = None
    if prediction.step_scores is not None:
        rounded = _significant(prediction.step_scores.T, 4)
        steps = StepScores(edges.round(6), dict(zip(labels, rounded, strict=True)))
    return VideoTimeline(segments, steps=steps)


def _significant(scores: Floats, digits: int) -> Floats:
    """Rounds to significant digits, so that small scores keep their order."""
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(scores.astype(float).clip(1e-8))))
    return np.rint(scores * scale) / scale
