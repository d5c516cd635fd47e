"""Predictions on footage that a detector has not learnt from, and what they tell about it."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from actdet.detectors.detector import as_proposals, in_steps, to_timeline
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.network import Prediction
from actdet.detectors.uncertainty import Calibration, calibrate
from actdet.scoring import intervals
from actdet.scoring.scores import Scores, score
from actdet.scoring.segments import Videos, partners, rank
from actdet.timeline import VideoTimeline, tiou, within, without
from actdet.training.dataset import LabelledSpan

TIOU = 0.3
WITHOUT_EVIDENCE = 0.3  # for a detector that found nothing true in the videos kept aside


class HeldOutPredictions:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._tried: list[tuple[LabelledSpan, Prediction]] = []
        self._found: dict[str, VideoTimeline] = {}
        self._truth: dict[str, VideoTimeline] = {}

    def add(
        self,
        ensemble: Ensemble,
        footage: Sequence[LabelledSpan],
        calibration: Calibration | None = None,
    ) -> None:
        """Without `calibration`, the predictions have no intervals to score."""
        for labelled in footage:
            proposals = as_proposals(labelled.proposals, labelled.edges)
            prediction = ensemble.predict(labelled.streams, proposals)
            key = str(len(self._tried))
            self._tried.append((labelled, prediction))
            shown = prediction if calibration else replace(prediction, deviations=None)
            self._found[key] = to_timeline(shown, labelled.edges, self._labels, 0, calibration)
            self._truth[key] = VideoTimeline(labelled.segments)

    @property
    def has_deviations(self) -> bool:
        return any(prediction.deviations is not None for _, prediction in self._tried)

    def scores(self) -> Scores:
        videos = len({labelled.video for labelled, _ in self._tried})
        return replace(score(self._found, self._truth), videos=videos)

    def selection_score(self) -> float:
        scores = self.scores()
        return fmean(x for x in (scores.average_map, scores.frame_map) if x is not None)

    def threshold(self) -> float:
        return best_threshold(self._found, self._truth)

    def calibration(self) -> Calibration | None:
        deviations, errors = [np.empty((0, 2))], [np.empty((0, 2))]
        for labelled, prediction in self._tried:
            if prediction.deviations is None:
                continue
            ranked = np.argsort(-prediction.scores, kind="stable")
            for label in {segment.label for segment in labelled.segments}:
                true = in_steps([s for s in labelled.segments if s.label == label], labelled.edges)
                rows = ranked[prediction.classes[ranked] == self._labels.index(label)]
                [taken] = partners(tiou(prediction.spans[rows], true), [intervals.TIOU])
                deviations.append(prediction.deviations[rows[taken >= 0]])
                errors.append(prediction.spans[rows[taken >= 0]] - true[taken[taken >= 0]])
        return calibrate(np.concatenate(deviations), np.concatenate(errors))

    def with_proposals(self, labelled: LabelledSpan, proposer: Ensemble) -> LabelledSpan:
        """Where it was tried, a stretch gets the proposals from before it was learnt by heart."""
        unseen = [
            (tried.span, found.segments)
            for (tried, _), found in zip(self._tried, self._found.values(), strict=True)
            if tried.video == labelled.video
        ]
        seen = to_timeline(proposer.predict(labelled.streams), labelled.edges, self._labels, 0)
        proposals = within(seen.segments, without([labelled.span], (span for span, _ in unseen)))
        proposals += within((s for _, segments in unseen for s in segments), [labelled.span])
        return replace(labelled, proposals=proposals)


def best_threshold(found: Videos, truth: Videos) -> float:
    """The threshold of the best F1, over the segments of all labels."""
    rankings = rank(found, truth, [TIOU]).values()
    if not any(ranking.hits.any() for ranking in rankings):
        return WITHOUT_EVIDENCE
    scores = np.concatenate([ranking.scores for ranking in rankings])
    order = np.argsort(-scores, kind="stable")
    hits = np.concatenate([ranking.hits[0] for ranking in rankings])[order]
    truths = sum(ranking.truths for ranking in rankings)
    last = int((2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + truths)).argmax())
    # Halfway to the next score leaves room for videos that score a little lower.
    return float(f"{np.append(scores[order], 0)[last : last + 2].mean():.3g}")
