"""The predictions on held-out footage, and what they decide.

They choose the epoch, the thresholds and the calibration of the boundary intervals, and give the
scores that `train` prints.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from actdet.detectors.detector import as_proposals, in_steps, to_timeline
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.prediction import Prediction, concatenate
from actdet.detectors.states import Decoder, States
from actdet.detectors.uncertainty import Calibration, calibrate
from actdet.scoring.intervals import TIOU
from actdet.scoring.matching import Overlaps, Videos, video_numbers
from actdet.scoring.scores import DEFAULT_TIOU, Scores, score
from actdet.scoring.segments import Ranking, bootstrap, rank
from actdet.sources import View
from actdet.support.arrays import Floats
from actdet.timeline import Lane, StepScores, VideoTimeline, within, without
from actdet.training.dataset import LabelledSpan, labels_in
from actdet.training.thresholds import THRESHOLD_TIOU, tuned_threshold

# With fewer videos or groups, a bootstrap gives an interval that is far too narrow.
MIN_VIDEOS_TO_JUDGE, MIN_SEGMENTS_TO_JUDGE = 5, 30
FEW_VIDEOS = 4  # about as many as people label to check a detector


@dataclass(frozen=True)
class AtThreshold:
    """What the detector's threshold lets through, of one label, at `THRESHOLD_TIOU`."""

    segments: int
    found: int
    false_alarms: int
    hours: float

    @property
    def recall(self) -> float | None:
        return self.found / self.segments if self.segments else None

    @property
    def false_alarms_per_hour(self) -> float:
        return self.false_alarms / self.hours


class _PredictedSpan(NamedTuple):
    labelled: LabelledSpan
    prediction: Prediction
    found: VideoTimeline  # the same, in seconds
    threshold: float | None  # that of the ensemble which predicted it


class HeldOutPredictions:
    """Pools the predictions of several networks, each on data that it was not trained on."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._spans = labels, list[_PredictedSpan]()

    def add(
        self,
        ensemble: Ensemble,
        footage: Sequence[LabelledSpan],
        calibration: Calibration | None = None,
        threshold: float | None = None,
    ) -> None:
        """Predicts on `footage`. Boundary intervals are scored only if there is a `calibration`.

        `threshold` is the ensemble's own, if it was tuned on other footage.
        """
        for labelled in footage:
            proposals = as_proposals(labelled.proposals, labelled.edges)
            prediction = ensemble.predict(labelled.streams, proposals)
            found = self._timeline(prediction, labelled, calibration)
            self._spans.append(_PredictedSpan(labelled, prediction, found, threshold))

    def _timeline(
        self, found: Prediction, labelled: LabelledSpan, calibration: Calibration | None = None
    ) -> VideoTimeline:
        scored = found if calibration else replace(found, deviations=None)
        return to_timeline(scored, labelled.edges, self._labels, 0, calibration, labelled.instants)

    def decode(self, common: float, states: list[States]) -> Decoder:
        """Tunes a threshold for each label, starting from the `common` one, and applies them."""
        rankings = self._rankings()
        thresholds = [  # F1 would give up much of a label to avoid a few false alarms
            tuned_threshold([rankings[x]], common, beta=2) if x in rankings else common
            for x in self._labels
        ]
        decoder = Decoder(common, thresholds, states)
        for index, (labelled, prediction, *_) in enumerate(self._spans):
            decoded = decoder(prediction, labelled.steps)
            found = self._timeline(decoded, labelled)
            self._spans[index] = _PredictedSpan(labelled, decoded, found, common)
        return decoder

    def _sides(self) -> tuple[Videos, Videos]:
        """The predictions and the labels, with each span as a video that is named by its index."""
        spans = {str(index): span for index, span in enumerate(self._spans)}
        truth = {key: VideoTimeline(span.labelled.segments) for key, span in spans.items()}
        return {key: span.found for key, span in spans.items()}, truth

    def _rankings(self) -> dict[str, Ranking]:
        return rank(*self._sides(), [THRESHOLD_TIOU], point_width=self._point_width)

    @property
    def footage(self) -> list[LabelledSpan]:
        return [span.labelled for span in self._spans]

    @property
    def _point_width(self) -> float:
        return self._spans[0].labelled.point_width

    @property
    def has_deviations(self) -> bool:
        return any(span.prediction.deviations is not None for span in self._spans)

    def scores(self, with_interval: bool = False) -> Scores:
        videos = len({labelled.video for labelled in self.footage})
        interval = self.interval() if with_interval else None
        scores = score(*self._sides(), point_width=self._point_width)
        return replace(scores, videos=videos, average_map_interval=interval)

    def interval(self, new_units: int | None = None) -> tuple[float, float] | None:
        """The average mAP's interval over groups, or else videos, if there are enough of them.

        `new_units` is `new_videos` in `bootstrap`.
        """
        units = [labelled.group or labelled.video for labelled in self.footage]
        names, segments = list(dict.fromkeys(units)), sum(len(x.segments) for x in self.footage)
        if len(names) < MIN_VIDEOS_TO_JUDGE or segments < MIN_SEGMENTS_TO_JUDGE:
            return None
        found, truth = self._sides()
        unit_of = np.array([names.index(units[int(key)]) for key in video_numbers(found, truth)])
        rankings = [
            replace(r, videos=unit_of[r.videos], true_videos=unit_of[r.true_videos])
            for r in rank(found, truth, DEFAULT_TIOU, point_width=self._point_width).values()
            if r.truths
        ]
        return bootstrap(rankings, len(names), new_units)

    def at_threshold(self) -> dict[str, AtThreshold]:
        """Each label's counts. A span without a threshold gets the one that is tuned on all."""
        tuned, (found, truth) = self.threshold(), self._sides()
        kept = {
            key: VideoTimeline([s for s in x.found.segments if s.rank >= (x.threshold or tuned)])
            for key, x in zip(found, self._spans, strict=True)
        }
        hours = sum(float(np.ptp(labelled.edges)) for labelled in self.footage) / 3600
        return {
            label: AtThreshold(r.truths, int(r.hits.sum()), int((~r.hits).sum()), hours)
            for label, r in rank(
                kept, truth, [THRESHOLD_TIOU], point_width=self._point_width
            ).items()
        }

    def by_view(self) -> dict[tuple[str, View], VideoTimeline]:
        """The predictions on each view of each video, joined over its spans."""
        views: dict[tuple[str, View], list[VideoTimeline]] = {}
        for labelled, _, found, _ in sorted(self._spans, key=lambda x: x.labelled.span):
            views.setdefault((labelled.video, labelled.view), []).append(found)
        return {
            key: VideoTimeline(
                sorted((s for part in parts for s in part.segments), key=lambda s: -s.rank),
                steps=_joined_steps([part.steps for part in parts if part.steps]),
            )
            for key, parts in views.items()
        }

    def threshold(self) -> float:
        return tuned_threshold(self._rankings().values())

    def calibration(self) -> Calibration | None:
        """Calibrates the intervals on the boundary errors of the true positives."""
        matched, errors = [], []
        for labelled, prediction, *_ in self._spans:
            if prediction.deviations is None:
                continue
            ranked = np.argsort(-prediction.scores, kind="stable")
            for label in labels_in([labelled]):
                true = in_steps([s for s in labelled.segments if s.label == label], labelled.edges)
                rows = ranked[prediction.classes[ranked] == self._labels.index(label)]
                matches = Overlaps.of_spans(prediction.spans[rows], true).matched_by_score(TIOU)
                detections, truths = list(matches), list(matches.values())
                matched.append(prediction.only(rows[detections]))
                errors.append(prediction.spans[rows[detections]] - true[truths])
        if not matched:
            return None
        return calibrate(concatenate(matched), np.concatenate(errors), len(self._labels))

    def with_proposals(self, labelled: LabelledSpan, proposer: Ensemble) -> LabelledSpan:
        """Gives the span proposals: the out-of-fold ones where there are any, else `proposer`'s.

        Proposals on the proposer's own training data are better than any that it will make later.
        """
        out_of_fold = [
            (other.span, to_timeline(prediction, other.edges, self._labels, 0).segments)
            for other, prediction, *_ in self._spans
            if (other.video, other.view) == (labelled.video, labelled.view)
        ]
        in_sample = to_timeline(proposer.predict(labelled.streams), labelled.edges, self._labels, 0)
        proposals = within(
            in_sample.segments, without([labelled.span], (span for span, _ in out_of_fold))
        )
        proposals += within((s for _, segments in out_of_fold for s in segments), [labelled.span])
        return replace(labelled, proposals=proposals)


def selection_score(scores: Scores) -> float:
    """The figure that chooses the streams and the epoch: the mean of average mAP and frame mAP."""
    return fmean(x for x in (scores.average_map, scores.frame_map) if x is not None)


def _joined_steps(parts: Sequence[StepScores]) -> StepScores | None:
    """Joins the scores of spans that are in order. Each gap is one step with a score of 0."""
    if not parts:
        return None
    edges = np.unique(np.concatenate([[0.0], *(part.edges for part in parts)]))
    curves: dict[Lane, Floats] = {lane: np.zeros(len(edges) - 1) for lane in parts[0].curves}
    for part in parts:
        for lane, curve in part.curves.items():
            curves[lane][np.searchsorted(edges, part.edges[:-1])] = curve
    return StepScores(edges, curves)
