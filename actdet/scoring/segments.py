"""Average precision (AP) of segments, by ActivityNet's rules and by THUMOS14's.

A hit is a true positive: a detection that is matched to a true segment.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from actdet.support.arrays import Flags, Floats, Integers
from actdet.timeline import Segment, VideoTimeline, intersections, spans_of, tiou

Videos = Mapping[str, VideoTimeline]


def by_label(videos: Videos) -> dict[str, dict[str, list[Segment]]]:
    """Groups the segments by label, and then by video."""
    grouped: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for name, video in videos.items():
        for segment in video.segments:
            grouped[segment.label][name].append(segment)
    return grouped


def names_of(found: Videos, truth: Videos) -> list[str]:
    return sorted({*found, *truth})


def same_subject(found: Sequence[Segment], truth: Sequence[Segment]) -> Flags:
    """Found × true: whether the subjects agree. A segment without one agrees with any."""
    detected, true = (np.array([s.subject or "" for s in side], str) for side in (found, truth))
    return (detected[:, None] == true) | (detected[:, None] == "") | (true == "")


def pairwise_iou(found: Sequence[Segment], truth: Sequence[Segment]) -> Floats:
    """Found × true: the tIoU, which is 0 between different subjects."""
    return tiou(spans_of(found), spans_of(truth)) * same_subject(found, truth)


def match_greedily(overlaps: Floats, thresholds: Sequence[float]) -> Integers:
    """Matches each detection, best first, to the unmatched true segment that it overlaps most.

    `overlaps` is detections × truths. The result is thresholds × detections, and holds the index of
    the true segment, or -1.
    """
    detections, truths = overlaps.shape
    matches = np.full((len(thresholds), detections), -1)
    for row, threshold in enumerate(thresholds):
        free = np.ones(truths, bool)
        for index in np.flatnonzero((overlaps >= threshold).any(axis=1)):
            choices = np.where(free, overlaps[index], -1)
            # Of equal overlaps, the official scorer takes the last.
            best = truths - 1 - choices[::-1].argmax()
            if choices[best] >= threshold:
                matches[row, index], free[best] = best, False
    return matches


def hits_by_score(found: list[Segment], truth: list[Segment], thresholds: Sequence[float]) -> Flags:
    """ActivityNet's matching, in the order of the detections' scores."""
    return match_greedily(pairwise_iou(found, truth), thresholds) >= 0


def hits_by_truth(found: list[Segment], truth: list[Segment], thresholds: Sequence[float]) -> Flags:
    """THUMOS14's matching: each true segment in turn takes the free detection nearest in tIoU."""
    detected, true = spans_of(found), spans_of(truth)
    # This form of the union rounds as the toolkit's does, which decides overlaps at a threshold.
    hull = np.maximum(true[:, None, 1], detected[:, 1]) - np.minimum(
        true[:, None, 0], detected[:, 0]
    )
    overlaps = np.divide(
        intersections(true, detected), hull, out=np.zeros_like(hull), where=hull > 0
    )
    overlaps *= same_subject(found, truth).T
    hits = np.zeros((len(thresholds), len(found)), bool)
    for taken, threshold in zip(hits, thresholds, strict=True):
        for row in overlaps:
            choices = np.where(taken, -1, row)
            if choices.max() > threshold:
                taken[choices.argmax()] = True
    return hits


@dataclass(frozen=True)
class Rules:
    """What differs between the two official scorers."""

    find_hits: Callable[[list[Segment], list[Segment], Sequence[float]], Flags]
    interpolates: bool
    ignores_ambiguous: bool


ACTIVITYNET = Rules(hits_by_score, interpolates=True, ignores_ambiguous=False)
THUMOS14 = Rules(hits_by_truth, interpolates=False, ignores_ambiguous=True)


@dataclass(frozen=True)
class Ranking:
    """One label's detections over all videos, best first."""

    scores: Floats
    hits: Flags  # thresholds × detections
    ambiguous: Flags
    videos: Integers  # each detection's video, as an index into `names_of`
    truths: int

    def counted(self, rules: Rules) -> Flags:
        """Thresholds × detections: False for a false positive that the rules ignore."""
        return self.hits | ~(self.ambiguous & rules.ignores_ambiguous)


def rank(
    found: Videos, truth: Videos, thresholds: Sequence[float], rules: Rules = ACTIVITYNET
) -> dict[str, Ranking]:
    """Matches the detections of every label that either side has."""
    found_by_label, truth_by_label = by_label(found), by_label(truth)
    numbers = {name: number for number, name in enumerate(names_of(found, truth))}
    rankings = {}
    for label in sorted({*found_by_label, *truth_by_label}):
        scores: list[float] = []
        hits: list[Flags] = [np.zeros((len(thresholds), 0), bool)]
        ambiguous: list[bool] = []
        videos: list[int] = []
        # Equal scores keep the order of the video's name and then of the file.
        for name, segments in sorted(found_by_label[label].items()):
            segments.sort(key=lambda segment: -segment.rank)
            spans = spans_of(segments)
            scores += (segment.rank for segment in segments)
            videos += [numbers[name]] * len(segments)
            hits.append(rules.find_hits(segments, truth_by_label[label][name], thresholds))
            unclear = np.reshape(truth[name].ambiguous if name in truth else [], (-1, 2))
            ambiguous += map(any, intersections(spans, unclear) > 0)
        order = np.argsort(-np.array(scores), kind="stable")
        rankings[label] = Ranking(
            scores=np.array(scores)[order],
            hits=np.concatenate(hits, axis=1)[:, order],
            ambiguous=np.array(ambiguous, bool)[order],
            videos=np.array(videos, int)[order],
            truths=sum(map(len, truth_by_label[label].values())),
        )
    return rankings


def average_precisions(ranking: Ranking, rules: Rules = ACTIVITYNET) -> list[float]:
    """AP at each threshold, for a label that has true segments."""
    results = []
    for hits, is_counted in zip(ranking.hits, ranking.counted(rules), strict=True):
        counted = hits[is_counted]
        precision = counted.cumsum() / np.arange(1, len(counted) + 1)
        if rules.interpolates:
            precision = np.maximum.accumulate(precision[::-1])[::-1]
        results.append(float(precision[counted].sum() / ranking.truths))
    return results


@dataclass(frozen=True)
class PrecisionRecall:
    """Precision, recall and F1 over all labels, at each tIoU."""

    precision: list[float]
    recall: list[float]
    f1: list[float]


def precision_and_recall(rankings: Collection[Ranking], rules: Rules) -> PrecisionRecall:
    hits = sum(ranking.hits.sum(axis=1) for ranking in rankings) * np.ones(1)
    found = sum(ranking.counted(rules).sum(axis=1) for ranking in rankings) * np.ones(1)
    truths = sum(ranking.truths for ranking in rankings)
    figures = hits / found.clip(1), hits / truths, 2 * hits / (found + truths)
    return PrecisionRecall(*(figure.tolist() for figure in figures))


RESAMPLES, CONFIDENCE = 500, 0.95


def bootstrap(
    rankings: dict[str, Ranking],
    truth: Videos,
    names: Sequence[str],
    rules: Rules,
    new_videos: int | None = None,
) -> tuple[float, float] | None:
    """A 95% confidence interval of the average mAP, from a bootstrap over videos.

    With `new_videos`, it is the prediction interval for the score on so many other videos.
    """
    if len(names) < 2:
        return None
    rng = np.random.default_rng(0)
    shares = np.full(len(names), 1 / len(names))
    if new_videos:  # the Bayesian bootstrap adds the doubt about which videos are typical
        shares = rng.dirichlet(np.ones(len(names)), RESAMPLES)
    draws = rng.multinomial(new_videos or len(names), shares, RESAMPLES).T.astype(float)
    truths = {label: np.zeros(len(names)) for label in rankings}
    for index, name in enumerate(names):
        for segment in truth[name].segments if name in truth else []:
            truths[segment.label][index] += 1
    totals, present = np.zeros((2, RESAMPLES))
    for label, ranking in rankings.items():
        drawn = truths[label] @ draws
        totals += _summed_precision(ranking, draws, rules) / drawn.clip(1)
        present += drawn > 0
    low, high = np.quantile(
        (totals / present.clip(1))[present > 0], [0.5 - CONFIDENCE / 2, 0.5 + CONFIDENCE / 2]
    )
    return float(low), float(high)


def _summed_precision(ranking: Ranking, draws: Floats, rules: Rules) -> Floats:
    """For each resample: AP times the number of true segments, averaged over tIoU.

    `draws` is videos × resamples, and says how often each video was drawn.
    """
    videos, of_detection = np.unique(ranking.videos, return_inverse=True)
    draws, total = draws[videos], np.zeros(RESAMPLES)
    for hits, counted in zip(ranking.hits, ranking.counted(rules), strict=True):
        # Only the hits need a precision, so the detections between two are counted by video.
        between = np.zeros((hits.sum() + 1, len(videos)))
        np.add.at(between, ((hits.cumsum() - hits)[counted], of_detection[counted]), 1)
        weights = draws[of_detection[hits]]
        precision = weights.cumsum(axis=0) / (between[:-1] @ draws).cumsum(axis=0).clip(1)
        if rules.interpolates:
            precision = np.maximum.accumulate(precision[::-1])[::-1]
        total += (weights * precision).sum(axis=0)
    return total / len(ranking.hits)
