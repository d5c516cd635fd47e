"""Predictions on footage that a detector has not learnt from, and what they tell about it."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from actdet.detectors.calibration import Calibration, calibrate
from actdet.detectors.detector import as_proposals, in_steps, to_timeline
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.network import Prediction
from actdet.scoring import intervals
from actdet.scoring.scope import within
from actdet.scoring.scores import Scores, score
from actdet.scoring.segments import partners
from actdet.timeline import VideoTimeline, tiou, without
from actdet.training.footage import Stretch
from actdet.training.tuning import best_threshold


class Trial:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._tried: list[tuple[Stretch, Prediction]] = []
        self._found: dict[str, VideoTimeline] = {}
        self._truth: dict[str, VideoTimeline] = {}

    def add(
        self,
        ensemble: Ensemble,
        stretches: Sequence[Stretch],
        calibration: Calibration | None = None,
    ) -> None:
        """Without `calibration`, the predictions have no intervals to score."""
        for stretch in stretches:
            proposals = as_proposals(stretch.proposals, stretch.edges)
            prediction = ensemble.predict(stretch.streams, proposals)
            key = str(len(self._tried))
            self._tried.append((stretch, prediction))
            shown = prediction if calibration else replace(prediction, deviations=None)
            self._found[key] = to_timeline(shown, stretch.edges, self._labels, 0, calibration)
            self._truth[key] = VideoTimeline(stretch.segments)

    @property
    def has_deviations(self) -> bool:
        return any(prediction.deviations is not None for _, prediction in self._tried)

    def scores(self) -> Scores:
        videos = len({stretch.video for stretch, _ in self._tried})
        return replace(score(self._found, self._truth), videos=videos)

    def merit(self) -> float:
        scores = self.scores()
        return fmean(x for x in (scores.average_map, scores.frame_map) if x is not None)

    def threshold(self) -> float:
        return best_threshold(self._found, self._truth)

    def calibration(self) -> Calibration | None:
        deviations, errors = [np.empty((0, 2))], [np.empty((0, 2))]
        for stretch, prediction in self._tried:
            if prediction.deviations is None:
                continue
            ranked = np.argsort(-prediction.scores, kind="stable")
            for label in {segment.label for segment in stretch.segments}:
                true = in_steps([s for s in stretch.segments if s.label == label], stretch.edges)
                rows = ranked[prediction.classes[ranked] == self._labels.index(label)]
                [taken] = partners(tiou(prediction.spans[rows], true), [intervals.TIOU])
                deviations.append(prediction.deviations[rows[taken >= 0]])
                errors.append(prediction.spans[rows[taken >= 0]] - true[taken[taken >= 0]])
        return calibrate(np.concatenate(deviations), np.concatenate(errors))

    def with_proposals(self, stretch: Stretch, proposer: Ensemble) -> Stretch:
        """Where it was tried, a stretch gets the proposals from before it was learnt by heart."""
        unseen = [
            (tried.span, found.segments)
            for (tried, _), found in zip(self._tried, self._found.values(), strict=True)
            if tried.video == stretch.video
        ]
        seen = to_timeline(proposer.predict(stretch.streams), stretch.edges, self._labels, 0)
        proposals = within(seen.segments, without([stretch.span], (span for span, _ in unseen)))
        proposals += within((s for _, segments in unseen for s in segments), [stretch.span])
        return replace(stretch, proposals=proposals)
