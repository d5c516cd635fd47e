"""Held-out data: how it is split off, and what the predictions on it decide.

A split holds out one fifth, or each of k folds in turn. It is by video where there are enough
videos, or by the user's groups, and stratified by label. The predictions choose the epoch, the
threshold and the calibration of the boundary intervals.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from actdet.detectors.detector import as_proposals, in_steps, to_timeline
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.network import Prediction
from actdet.detectors.uncertainty import Calibration, calibrate
from actdet.scoring.intervals import matched_pairs
from actdet.scoring.scores import Scores, score
from actdet.scoring.segments import Videos, rank
from actdet.support.arrays import Floats, Integers
from actdet.timeline import StepScores, VideoTimeline, tiou, within, without
from actdet.training.dataset import LabelledSpan

VALIDATION_SHARE, MIN_VALIDATION_SHARE = 0.2, 0.08
MIN_VIDEOS_TO_SPLIT = 4  # with fewer, a part of each video is held out
SPLITS_TRIED = 200

Split = tuple[list[LabelledSpan], list[LabelledSpan]]  # (training, validation)


def folds(footage: Sequence[LabelledSpan], count: int, rng: np.random.Generator) -> list[Split]:
    """Splits for k-fold cross-validation: by video, or in time if there are too few videos.

    The user's groups are never split. If there are too few, the last folds hold nothing out.
    """
    groups = _groups(footage)
    if len(groups) < count and not _is_grouped(footage):
        return [_fold_in_time(footage, fold, count) for fold in range(count)]
    shares = _label_shares(groups)

    def imbalance(assignment: Integers) -> float:
        return float(np.square(np.eye(count)[assignment].T @ shares).sum())

    even = np.arange(len(groups)) % count
    assignment = min((rng.permutation(even) for _ in range(SPLITS_TRIED)), key=imbalance)
    return [_split_groups(groups, set(np.flatnonzero(assignment == fold))) for fold in range(count)]


def split(footage: Sequence[LabelledSpan], rng: np.random.Generator) -> Split:
    """Holds out about a fifth, such that every label stays in the training set.

    If no such split exists, the validation set is empty.
    """
    groups, total = _groups(footage), _label_counts(footage).total()
    if _is_grouped(footage):
        return _split_by_video(groups, rng) or (list(footage), [])
    by_video = _split_by_video(groups, rng) if len(groups) >= MIN_VIDEOS_TO_SPLIT else None
    # With hardly a segment to validate on, the epoch and the threshold would be chosen by chance.
    if by_video and _label_counts(by_video[1]).total() >= MIN_VALIDATION_SHARE * total:
        return by_video
    return _split_in_time(footage) or by_video or (list(footage), [])


def _split_by_video(groups: list[list[LabelledSpan]], rng: np.random.Generator) -> Split | None:
    """Of many random splits by video, the one nearest to holding out a fifth of each label."""
    by_video, size = _label_shares(groups), max(round(VALIDATION_SHARE * len(groups)), 1)
    best, least_imbalance = None, np.inf
    for _ in range(SPLITS_TRIED):
        chosen = rng.choice(len(groups), size, replace=False)
        shares = by_video[chosen].sum(axis=0).round(9)
        imbalance = np.square(shares - VALIDATION_SHARE).sum()
        if 0 < shares.max() < 1 and imbalance < least_imbalance:
            best, least_imbalance = set(chosen), imbalance
    return None if best is None else _split_groups(groups, best)


def _split_in_time(footage: Sequence[LabelledSpan]) -> Split | None:
    """Holds out the end of each span, unless that has a label's only segments."""
    training, validation = list(footage), []
    for index, labelled in enumerate(footage):
        cut = round((1 - VALIDATION_SHARE) * labelled.steps)
        if cut == labelled.steps:
            continue
        shortened = [*training[:index], labelled.part(0, cut), *training[index + 1 :]]
        if _label_counts(shortened).keys() == _label_counts(training).keys():
            training = shortened
            validation.append(labelled.part(cut, labelled.steps))
    return (training, validation) if _label_counts(validation) else None


def _fold_in_time(footage: Sequence[LabelledSpan], fold: int, count: int) -> Split:
    training: list[LabelledSpan] = []
    validation: list[LabelledSpan] = []
    for labelled in footage:
        first, stop = (round(labelled.steps * part / count) for part in (fold, fold + 1))
        training += [labelled.part(a, b) for a, b in ((0, first), (stop, labelled.steps)) if a < b]
        validation += [labelled.part(first, stop)] if first < stop else []
    return training, validation


def _is_grouped(footage: Sequence[LabelledSpan]) -> bool:
    """A fold that trains on one group may split it, since the fold is scored on other groups."""
    return len({labelled.group for labelled in footage}) > 1


def _groups(footage: Sequence[LabelledSpan]) -> list[list[LabelledSpan]]:
    """The user's groups, or else a group for each video."""
    groups: dict[str | None, list[LabelledSpan]] = {}
    is_grouped = _is_grouped(footage)
    for labelled in footage:
        groups.setdefault(labelled.group if is_grouped else labelled.video, []).append(labelled)
    return list(groups.values())


def _split_groups(groups: list[list[LabelledSpan]], held_out: set[int]) -> Split:
    training: list[LabelledSpan] = []
    validation: list[LabelledSpan] = []
    for index, group in enumerate(groups):
        (validation if index in held_out else training).extend(group)
    return training, validation


def _label_shares(groups: list[list[LabelledSpan]]) -> Floats:
    """Each group's share of each label's segments."""
    counts = [_label_counts(group) for group in groups]
    labels = sorted({label for found in counts for label in found})
    table = np.array([[found[label] for label in labels] for found in counts])
    return table / table.sum(axis=0)


def _label_counts(footage: Sequence[LabelledSpan]) -> Counter[str]:
    return Counter(segment.label for labelled in footage for segment in labelled.segments)


THRESHOLD_TIOU = 0.3  # at which the threshold's F1 is measured
UNTUNED_THRESHOLD = 0.3  # the threshold of a detector that has no true positive to tune it on


class HeldOutPredictions:
    """Pools the predictions of several networks, each on data that it was not trained on."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._predictions: list[tuple[LabelledSpan, Prediction]] = []
        self._found: dict[str, VideoTimeline] = {}
        self._truth: dict[str, VideoTimeline] = {}

    def add(
        self,
        ensemble: Ensemble,
        footage: Sequence[LabelledSpan],
        calibration: Calibration | None = None,
    ) -> None:
        """Predicts on `footage`. Boundary intervals are scored only if there is a `calibration`."""
        for labelled in footage:
            proposals = as_proposals(labelled.proposals, labelled.edges)
            prediction = ensemble.predict(labelled.streams, proposals)
            key = str(len(self._predictions))
            self._predictions.append((labelled, prediction))
            scored = prediction if calibration else replace(prediction, deviations=None)
            self._found[key] = to_timeline(scored, labelled.edges, self._labels, 0, calibration)
            self._truth[key] = VideoTimeline(labelled.segments)

    @property
    def has_deviations(self) -> bool:
        return any(prediction.deviations is not None for _, prediction in self._predictions)

    def scores(self) -> Scores:
        videos = len({labelled.video for labelled, _ in self._predictions})
        return replace(score(self._found, self._truth), videos=videos)

    def by_video(self) -> dict[str, VideoTimeline]:
        """The predictions of each video, joined over its spans."""
        parts: dict[str, list[VideoTimeline]] = {}
        pairs = zip(self._predictions, self._found.values(), strict=True)
        for (labelled, _), found in sorted(pairs, key=lambda pair: pair[0][0].span):
            parts.setdefault(labelled.video, []).append(found)
        return {
            video: VideoTimeline(
                sorted((s for part in own for s in part.segments), key=lambda s: -s.rank),
                steps=_joined_steps([part.steps for part in own if part.steps]),
            )
            for video, own in parts.items()
        }

    def selection_score(self) -> float:
        """The figure that chooses the epoch: the mean of average mAP and frame mAP."""
        scores = self.scores()
        return fmean(x for x in (scores.average_map, scores.frame_map) if x is not None)

    def threshold(self) -> float:
        return best_threshold(self._found, self._truth)

    def calibration(self) -> Calibration | None:
        """Calibrates the intervals on the boundary errors of the true positives."""
        deviations, errors = [np.empty((0, 2))], [np.empty((0, 2))]
        for labelled, prediction in self._predictions:
            if prediction.deviations is None:
                continue
            ranked = np.argsort(-prediction.scores, kind="stable")
            for label in {segment.label for segment in labelled.segments}:
                true = in_steps([s for s in labelled.segments if s.label == label], labelled.edges)
                rows = ranked[prediction.classes[ranked] == self._labels.index(label)]
                detections, truths = matched_pairs(tiou(prediction.spans[rows], true))
                deviations.append(prediction.deviations[rows[detections]])
                errors.append(prediction.spans[rows[detections]] - true[truths])
        return calibrate(np.concatenate(deviations), np.concatenate(errors))

    def with_proposals(self, labelled: LabelledSpan, proposer: Ensemble) -> LabelledSpan:
        """Gives the span proposals: the out-of-fold ones where there are any, else `proposer`'s.

        Proposals on the proposer's own training data are better than any that it will make later.
        """
        out_of_fold = [
            (other.span, found.segments)
            for (other, _), found in zip(self._predictions, self._found.values(), strict=True)
            if other.video == labelled.video
        ]
        in_sample = to_timeline(proposer.predict(labelled.streams), labelled.edges, self._labels, 0)
        proposals = within(
            in_sample.segments, without([labelled.span], (span for span, _ in out_of_fold))
        )
        proposals += within((s for _, segments in out_of_fold for s in segments), [labelled.span])
        return replace(labelled, proposals=proposals)


def _joined_steps(parts: Sequence[StepScores]) -> StepScores | None:
    """Joins the scores of spans that are in order. Each gap is one step with a score of 0."""
    if not parts:
        return None
    edges = np.unique(np.concatenate([[0.0], *(part.edges for part in parts)]))
    scores: dict[str, Floats] = {label: np.zeros(len(edges) - 1) for label in parts[0].scores}
    for part in parts:
        for label, curve in part.scores.items():
            scores[label][np.searchsorted(edges, part.edges[:-1])] = curve
    return StepScores(edges, scores)


def best_threshold(found: Videos, truth: Videos) -> float:
    """The score threshold that maximises F1 over the segments of all labels."""
    rankings = rank(found, truth, [THRESHOLD_TIOU]).values()
    if not any(ranking.hits.any() for ranking in rankings):
        return UNTUNED_THRESHOLD
    scores = np.concatenate([ranking.scores for ranking in rankings])
    order = np.argsort(-scores, kind="stable")
    hits = np.concatenate([ranking.hits[0] for ranking in rankings])[order]
    truths = sum(ranking.truths for ranking in rankings)
    last = int((2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + truths)).argmax())
    # Halfway to the next score leaves room for videos that score a little lower.
    return float(f"{np.append(scores[order], 0)[last : last + 2].mean():.3g}")
