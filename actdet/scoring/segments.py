"""Average precision (AP) of segments, by ActivityNet's rules and by THUMOS14's.

A hit is a true positive: a detection that is matched to a true segment.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from actdet.scoring.matching import Overlaps, Videos, listed_by_label, video_numbers
from actdet.support.arrays import Flags, Floats, Integers
from actdet.timeline import spans_of


@dataclass(frozen=True)
class Rules:
    """What differs between the two official scorers."""

    match: Callable[[Overlaps, float], dict[int, int]]
    interpolates: bool
    ignores_ambiguous: bool


ACTIVITYNET = Rules(Overlaps.matched_by_score, interpolates=True, ignores_ambiguous=False)
THUMOS14 = Rules(Overlaps.matched_by_truth, interpolates=False, ignores_ambiguous=True)


@dataclass(frozen=True)
class Ranking:
    """One label's detections over all videos, best first."""

    scores: Floats
    hits: Flags  # thresholds × detections
    counted: Flags  # the same, and False for a false positive that the rules ignore
    videos: Integers  # each detection's video, as in `video_numbers`
    true_videos: Integers  # and each true segment's
    interpolates: bool = True

    @property
    def truths(self) -> int:
        return len(self.true_videos)

    def average_precisions(self) -> list[float]:
        """AP at each threshold, for a label that has true segments."""
        return [
            average_precision(hits[counted], self.truths, self.interpolates)
            for hits, counted in zip(self.hits, self.counted, strict=True)
        ]


def rank(
    found: Videos,
    truth: Videos,
    thresholds: Sequence[float],
    rules: Rules = ACTIVITYNET,
    point_width: float = 0,
) -> dict[str, Ranking]:
    """Matches the detections of every label that either side has."""
    unclear = [
        (number, *span)
        for name, number in video_numbers(found, truth).items()
        for span in (truth[name].ambiguous if rules.ignores_ambiguous and name in truth else [])
    ]
    unclear_videos, unclear_spans = np.hsplit(np.reshape(unclear, (-1, 3)), [1])
    rankings = {}
    for label, detections, true in listed_by_label(found, truth):
        overlaps, count = Overlaps.of(detections, true, point_width), len(detections.segments)
        hits = np.zeros((len(thresholds), count), bool)
        for row, threshold in zip(hits, thresholds, strict=True):
            row[list(rules.match(overlaps, threshold))] = True
        videos = detections.videos, unclear_videos[:, 0]
        ambiguous = Overlaps.of_spans(spans_of(detections.segments), unclear_spans, videos).found
        rankings[label] = Ranking(
            scores=np.array([segment.rank for segment in detections.segments]),
            hits=hits,
            counted=hits | ~np.isin(np.arange(count), ambiguous),
            videos=detections.videos,
            true_videos=true.videos,
            interpolates=rules.interpolates,
        )
    return rankings


def average_precision(hits: Flags, truths: int, interpolates: bool = True) -> float:
    """The AP of a ranked list, in which `hits` marks the true positives."""
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    if interpolates:
        precision = np.maximum.accumulate(precision[::-1])[::-1]
    return float(precision[hits].sum() / truths)


@dataclass(frozen=True)
class PrecisionRecall:
    """Precision, recall and F1 over all labels, at each tIoU."""

    precision: list[float]
    recall: list[float]
    f1: list[float]


def precision_and_recall(rankings: Collection[Ranking]) -> PrecisionRecall:
    hits = sum(ranking.hits.sum(axis=1) for ranking in rankings) * np.ones(1)
    found = sum(ranking.counted.sum(axis=1) for ranking in rankings) * np.ones(1)
    truths = sum(ranking.truths for ranking in rankings)
    figures = hits / found.clip(1), hits / truths, 2 * hits / (found + truths)
    return PrecisionRecall(*(figure.tolist() for figure in figures))


RESAMPLES, CONFIDENCE = 500, 0.95
CELLS_AT_ONCE = 1 << 18  # so many stay in the processor's cache


def bootstrap(
    rankings: Iterable[Ranking], videos: int, new_videos: int | None = None
) -> tuple[float, float] | None:
    """A 95% confidence interval of the average mAP, from a bootstrap over so many videos.

    With `new_videos`, it is the prediction interval for the score on so many other videos.
    """
    if videos < 2:
        return None
    rng = np.random.default_rng(0)
    shares = np.full(videos, 1 / videos)
    if new_videos:  # the Bayesian bootstrap adds the doubt about which videos are typical
        shares = rng.dirichlet(np.ones(videos), RESAMPLES)
    draws = rng.multinomial(new_videos or videos, shares, RESAMPLES).astype(np.float32)
    totals, present = np.zeros((2, RESAMPLES))
    for ranking in rankings:
        drawn = draws @ np.bincount(ranking.true_videos, minlength=videos).astype(np.float32)
        totals += _summed_precision(ranking, draws) / drawn.clip(1)
        present += drawn > 0
    maps = (totals / present.clip(1))[present > 0]
    low, high = np.quantile(maps, [0.5 - CONFIDENCE / 2, 0.5 + CONFIDENCE / 2])
    return float(low), float(high)


def _summed_precision(ranking: Ranking, draws: Floats) -> Floats:
    """For each resample: AP times the number of true segments, averaged over tIoU.

    `draws` is resamples × videos, and says how often each video was drawn.
    """
    total, videos = np.zeros(RESAMPLES), draws.shape[1]
    for hits, counted in zip(ranking.hits, ranking.counted, strict=True):
        # Only the hits need a precision, so the detections up to each are counted by video.
        next_hit = hits.cumsum() - hits
        kept = counted & (next_hit < hits.sum())
        pairs, counts = np.unique(
            next_hit[kept] * videos + ranking.videos[kept], return_counts=True
        )
        firsts = np.searchsorted(pairs, np.arange(hits.sum()) * videos)
        of_pair, counts = pairs % videos, counts.astype(np.float32)
        at_once = max(CELLS_AT_ONCE // max(len(pairs), 1), 1)
        for start in range(0, RESAMPLES if len(pairs) else 0, at_once):
            drawn = draws[start : start + at_once]
            ranks = np.add.reduceat(drawn.take(of_pair, axis=1) * counts, firsts, axis=1)
            weights = drawn.take(ranking.videos[hits], axis=1)
            precision = weights.cumsum(1, float) / ranks.cumsum(1, float).clip(1)
            if ranking.interpolates:
                precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            total[start : start + at_once] += (weights * precision).sum(axis=1)
    return total / len(ranking.hits)
