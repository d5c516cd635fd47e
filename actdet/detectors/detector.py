"""The interface of detectors, the trained detector, and conversions between steps and seconds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar

import numpy as np

from actdet.detectors.file import DetectorFile
from actdet.detectors.nms import without_concentric
from actdet.detectors.prediction import Prediction
from actdet.detectors.uncertainty import Calibration
from actdet.errors import InputError
from actdet.features.file import Features
from actdet.features.holdings import Request
from actdet.features.recipe import Recipe
from actdet.support.arrays import Floats, Rows
from actdet.support.text import choose_labels
from actdet.timeline import Lane, MadeBy, Segment, Span, StepScores, VideoTimeline, spans_of


class Detector(ABC):
    """Turns a video's features into its timeline."""

    kind: ClassVar[str]
    indifferent_to: frozenset[str] = frozenset()  # recipe settings in which features may differ
    threshold: float  # the default score threshold
    rows_per_step: int | None = None  # as in `Features.select`
    steps_in_a_window = 96  # of live video

    def __init__(self, labels: Sequence[str], recipe: Recipe) -> None:
        self.labels, self.recipe = labels, recipe
        self.reads = list(recipe.by_stream)
        self.description = f"{recipe} features"
        self.made_by = MadeBy(kind=self.kind)  # with what is searched for

    @property
    def request(self) -> Request:
        return Request((self.recipe,), self.reads, self.indifferent_to)

    @abstractmethod
    def detect(
        self,
        features: Features,
        threshold: float,
        proposals: Sequence[Segment] | None = None,
        with_attention: bool = False,
    ) -> VideoTimeline:
        """Finds the segments. The attention is for a figure."""

    def narrow_to(self, wanted: Sequence[str]) -> None:
        """Detects only these labels from now on."""
        self.labels = choose_labels(wanted, self.labels)

    def _check_width(self, features: Features, rows: Rows, width: int) -> None:
        if rows.shape[1] != width:
            raise InputError(
                f"{features.header.source}: its features are {rows.shape[1]} wide, but the "
                f"detector reads {width}."
            )


class TrainedDetector(Detector):
    """A detector from `actdet train`, which finds the classes that it was trained on."""

    kind = "trained"

    def __init__(self, stored: DetectorFile, recipe: Recipe) -> None:
        super().__init__(stored.labels, recipe)
        self._stored, self.threshold = stored, stored.threshold
        self.reads, self.rows_per_step = list(stored.ensemble.by_stream), stored.rows_per_step

    def detect(
        self,
        features: Features,
        threshold: float,
        proposals: Sequence[Segment] | None = None,
        with_attention: bool = False,
    ) -> VideoTimeline:
        stored, edges = self._stored, features.edges
        for stream, width in stored.ensemble.widths.items():
            self._check_width(features, features.streams[stream], width)
        attention = stored.ensemble.attention(features.streams) if with_attention else None
        given = as_proposals(proposals, edges)
        prediction = stored.ensemble.predict(features.streams, given)
        outputs = prediction.scores, prediction.spans, prediction.deviations, prediction.step_scores
        if not all(np.isfinite(values).all() for values in outputs if values is not None):
            raise InputError(
                f"{features.header.source}: the detector's output is not finite. These "
                "features are far from those that it was trained on."
            )
        found = to_timeline(
            prediction, edges, stored.labels, threshold, stored.calibration, stored.instants
        )
        wanted = set(self.labels)
        steps = found.steps and found.steps.only({Lane(None, label) for label in wanted})
        return VideoTimeline(
            [s for s in found.segments if s.label in wanted], steps=steps, attention=attention
        )


def in_steps(segments: Sequence[Segment], edges: Floats) -> Floats:
    """The segments' spans in steps. `edges` holds the steps' boundaries in seconds."""
    return np.interp(spans_of(segments), edges, np.arange(len(edges)))


def in_seconds(steps: Floats, edges: Floats) -> Floats:
    return np.interp(steps, np.arange(len(edges)), edges)


def as_proposals(segments: Sequence[Segment] | None, edges: Floats) -> Prediction | None:
    """Segments as class-agnostic proposals. Of equal spans, only the best is kept."""
    if segments is None:
        return None
    ranked = sorted(segments, key=lambda segment: -(segment.score or 0))
    spans = in_steps(ranked, edges)
    scores = np.array([s.rank for s in ranked], float).clip(0)
    _, firsts = np.unique(spans, axis=0, return_index=True)
    kept = [index for index in sorted(firsts) if spans[index, 0] < spans[index, 1]]
    return Prediction(spans, np.zeros(len(spans), int), scores).only(kept)


def to_timeline(
    prediction: Prediction,
    edges: Floats,
    labels: Sequence[str],
    threshold: float,
    calibration: Calibration | None = None,
    instants: Collection[str] = (),
) -> VideoTimeline:
    """Converts steps to seconds and class indices to labels. The best segment comes first.

    The labels in `instants` were learnt as windows, so each of their segments gives its middle.
    """

    def seconds(steps: Floats) -> list[list[float]]:
        return np.minimum(in_seconds(steps, edges).round(3), edges[-1]).tolist()

    if instants:
        prediction = without_concentric(
            prediction, [i for i, x in enumerate(labels) if x in instants]
        )
    scores = significant(prediction.scores, 5)
    chosen = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= threshold)]
    spans = prediction.spans[chosen]
    intervals: list[Sequence[Span | None]] = [(None, None)] * len(chosen)
    if prediction.deviations is not None:
        half_width = (calibration or Calibration()).half_widths(prediction.only(chosen))
        bounds = zip(seconds(spans - half_width), seconds(spans + half_width), strict=True)
        intervals = [list(zip(lows, highs, strict=True)) for lows, highs in bounds]
    segments = [
        Segment(labels[prediction.classes[index]], start, end, float(scores[index]), starts, ends)
        for index, (start, end), (starts, ends) in zip(
            chosen, seconds(spans), intervals, strict=True
        )
        if start < end
    ]
    segments = [_middle_of(s) if s.label in instants else s for s in segments]
    steps = None
    if prediction.step_scores is not None:
        rounded = significant(prediction.step_scores.T, 4)
        steps = StepScores.of_labels(edges.round(6), dict(zip(labels, rounded, strict=True)))
    return VideoTimeline(segments, steps=steps)


def _middle_of(window: Segment) -> Segment:
    time = round((window.start + window.end) / 2, 3)
    return Segment(window.label, time, time, window.score)


def significant(scores: Floats, digits: int) -> Floats:
    """Rounds to significant digits, so that small scores keep their order."""
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(scores.astype(float).clip(1e-8))))
    return np.rint(scores * scale) / scale
